package lm

import "math"

// A rotary has the frequency of each pair of features that a rotary embedding turns. Large positions magnify the
// last bit of a frequency, so these are computed in float32, in the same steps as in transformers.
type rotary []float32

func plainRotary(base float64, width int) rotary {
	r := make(rotary, width/2)
	for i := range r {
		r[i] = 1 / float32(math.Pow(float64(float32(base)), float64(float32(2*i)/float32(width))))
	}
	return r
}

// slowed divides each frequency by the factor.
func (r rotary) slowed(factor float64) rotary {
	for i := range r {
		r[i] /= float32(factor)
	}
	return r
}

// readRotary reads one of config.json's objects of rotary parameters.
func readRotary(s *settings, base float64, c *config) rotary {
	s.refuseUnless("partial_rotary_factor", 1.0)
	s.refuseIfSet("mrope_section", "full_attention", "sliding_attention")
	r, key := plainRotary(s.positive("rope_theta", base), c.headWidth), "rope_type"
	if !s.has(key) {
		key = "type"
	}
	switch s.text(key, "default") {
	case "default":
	case "linear":
		r.slowed(s.positive("factor", 0))
	case "llama3":
		r.slowLongWaves(s.positive("factor", 0), s.positive("low_freq_factor", 0), s.positive("high_freq_factor", 0),
			s.positive("original_max_position_embeddings", float64(c.context)))
	default:
		s.refuse(key)
	}
	return r
}

// slowLongWaves is Llama 3's scaling. It slows the waves that fit the original context fewer than low times, keeps those
// that fit it more than high times, and blends those between.
func (r rotary) slowLongWaves(factor, low, high, context float64) {
	for i, f := range r {
		switch wavelength := 1 / f * (2 * math.Pi); {
		case wavelength > float32(context/low):
			r[i] = f / float32(factor)
		case wavelength >= float32(context/high):
			kept := (float32(1/wavelength*float32(context)) - float32(low)) / float32(high-low)
			r[i] = (1-kept)*f/float32(factor) + float32(kept*f)
		}
	}
}
