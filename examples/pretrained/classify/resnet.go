package main

import (
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

const classes = 1000

// The fields have the names that timm's checkpoint gives its tensors.
type resNet50 struct {
	Conv1                          *nn.Conv2D
	BN1                            *nn.BatchNorm
	Layer1, Layer2, Layer3, Layer4 []*bottleneck
	FC                             *nn.Linear
}

type bottleneck struct {
	Conv1, Conv2, Conv3 *nn.Conv2D
	BN1, BN2, BN3       *nn.BatchNorm
	Downsample          *shortcut
}

type shortcut struct {
	Conv *nn.Conv2D    `nn:"0"`
	Norm *nn.BatchNorm `nn:"1"`
}

func newResNet50(s *tenon.Scope) *resNet50 {
	random, channels := rand.New(rand.NewPCG(1, 1)), 64
	conv := func(in, out, size, stride int) (*nn.Conv2D, *nn.BatchNorm) {
		return nn.NewConv2D(s, random, nn.ConvConfig{In: in, Out: out, Kernel: size, Stride: stride, Padding: size / 2, NoBias: true}), nn.NewBatchNorm(s, out)
	}
	stage := func(count, width, stride int) (blocks []*bottleneck) {
		for range count {
			b := &bottleneck{}
			b.Conv1, b.BN1 = conv(channels, width, 1, 1)
			b.Conv2, b.BN2 = conv(width, width, 3, stride)
			b.Conv3, b.BN3 = conv(width, 4*width, 1, 1)
			if blocks == nil {
				b.Downsample = &shortcut{}
				b.Downsample.Conv, b.Downsample.Norm = conv(channels, 4*width, 1, stride)
			}
			blocks, channels, stride = append(blocks, b), 4*width, 1
		}
		return blocks
	}
	net := &resNet50{Layer1: stage(3, 64, 1), Layer2: stage(4, 128, 2), Layer3: stage(6, 256, 2), Layer4: stage(3, 512, 2)}
	net.Conv1, net.BN1 = conv(3, 64, 7, 2)
	net.FC = nn.NewLinear(s, random, channels, classes)
	return net
}

func (n *resNet50) forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	layer := func(conv *nn.Conv2D, norm *nn.BatchNorm, x *tenon.Tensor) *tenon.Tensor {
		return norm.Forward(s, conv.Forward(s, x), false)
	}
	x = s.MaxPool2D(s.ReLU(layer(n.Conv1, n.BN1, x)), 3, 3, tenon.Stride(2), tenon.Padding(1))
	for _, stage := range [][]*bottleneck{n.Layer1, n.Layer2, n.Layer3, n.Layer4} {
		for _, b := range stage {
			y := layer(b.Conv3, b.BN3, s.ReLU(layer(b.Conv2, b.BN2, s.ReLU(layer(b.Conv1, b.BN1, x)))))
			if b.Downsample != nil {
				x = layer(b.Downsample.Conv, b.Downsample.Norm, x)
			}
			x = s.ReLU(s.Add(x, y))
		}
	}
	return n.FC.Forward(s, s.Mean(x, 2, 3))
}
