package jit

// An opcode is an instruction with a VEX or an EVEX prefix.
type opcode struct {
	prefix uint8 // none, 66, F3 or F2
	page   uint8 // 0F, 0F38 or 0F3A
	code   uint8
	form   form
}

const (
	noPrefix = iota
	prefix66
	prefixF3
	prefixF2
)

const (
	page0F = iota + 1
	page38
	page3A
)

// A form describes an instruction's operands, and sets its W bit.
type form uint16

const (
	threeOperands form = 1 << iota
	immediate
	// reversed writes to the operand that may be memory. Its name ends in " to"
	// where the other direction has the same mnemonic.
	reversed
	wide       // W is set
	wideInEVEX // W is set in the EVEX encoding alone
	onlyVEX
	onlyEVEX
	// The shifts have a number in place of their first register.
	shiftsLeft
	shiftsRight
)

var opcodes = func() map[string]opcode {
	table := map[string]opcode{
		"vmovups":       {noPrefix, page0F, 0x10, 0},
		"vmovups to":    {noPrefix, page0F, 0x11, reversed},
		"vmovntps":      {noPrefix, page0F, 0x2B, reversed},
		"vmovss":        {prefixF3, page0F, 0x11, reversed},
		"vmovsd":        {prefixF2, page0F, 0x11, reversed | wideInEVEX},
		"vmovd":         {prefix66, page0F, 0x6E, 0},
		"vmovmskps":     {noPrefix, page0F, 0x50, onlyVEX},
		"vmaskmovps":    {prefix66, page38, 0x2C, threeOperands | onlyVEX},
		"vmaskmovps to": {prefix66, page38, 0x2E, threeOperands | onlyVEX | reversed},
		"vpbroadcastb":  {prefix66, page38, 0x78, 0},
		"vpbroadcastw":  {prefix66, page38, 0x79, 0},
		"vpbroadcastd":  {prefix66, page38, 0x58, 0},
		"vpbroadcastq":  {prefix66, page38, 0x59, wideInEVEX},

		"vpmovdb":     {prefixF3, page38, 0x31, reversed | onlyEVEX},
		"vpmovdw":     {prefixF3, page38, 0x33, reversed | onlyEVEX},
		"vpmovqb":     {prefixF3, page38, 0x32, reversed | onlyEVEX},
		"vpmovqw":     {prefixF3, page38, 0x34, reversed | onlyEVEX},
		"vpmovqd":     {prefixF3, page38, 0x35, reversed | onlyEVEX},
		"vcvtph2ps":   {prefix66, page38, 0x13, 0},
		"vcvtps2ph":   {prefix66, page3A, 0x1D, reversed | immediate},
		"vcvtps2pd":   {noPrefix, page0F, 0x5A, 0},
		"vcvtpd2ps":   {prefix66, page0F, 0x5A, wideInEVEX},
		"vcvtdq2ps":   {noPrefix, page0F, 0x5B, 0},
		"vcvtdq2pd":   {prefixF3, page0F, 0xE6, 0},
		"vcvtudq2ps":  {prefixF2, page0F, 0x7A, onlyEVEX},
		"vcvtudq2pd":  {prefixF3, page0F, 0x7A, onlyEVEX},
		"vcvtqq2pd":   {prefixF3, page0F, 0xE6, wide | onlyEVEX},
		"vcvtuqq2pd":  {prefixF3, page0F, 0x7A, wide | onlyEVEX},
		"vcvttps2dq":  {prefixF3, page0F, 0x5B, 0},
		"vcvttpd2dq":  {prefix66, page0F, 0xE6, wideInEVEX},
		"vroundps":    {prefix66, page3A, 0x08, immediate | onlyVEX},
		"vroundpd":    {prefix66, page3A, 0x09, immediate | onlyVEX},
		"vrndscaleps": {prefix66, page3A, 0x08, immediate | onlyEVEX},
		"vrndscalepd": {prefix66, page3A, 0x09, immediate | onlyEVEX | wide},
		"vblendvps":   {prefix66, page3A, 0x4A, threeOperands | immediate | onlyVEX},

		"vpaddd":   {prefix66, page0F, 0xFE, threeOperands},
		"vpaddq":   {prefix66, page0F, 0xD4, threeOperands | wideInEVEX},
		"vpsubq":   {prefix66, page0F, 0xFB, threeOperands | wideInEVEX},
		"vpmullq":  {prefix66, page38, 0x40, threeOperands | wide | onlyEVEX},
		"vpmaxsq":  {prefix66, page38, 0x3D, threeOperands | wide | onlyEVEX},
		"vpmaxuq":  {prefix66, page38, 0x3F, threeOperands | wide | onlyEVEX},
		"vpminsq":  {prefix66, page38, 0x39, threeOperands | wide | onlyEVEX},
		"vpminuq":  {prefix66, page38, 0x3B, threeOperands | wide | onlyEVEX},
		"vpcmpq":   {prefix66, page3A, 0x1F, threeOperands | immediate | wide | onlyEVEX},
		"vpcmpuq":  {prefix66, page3A, 0x1E, threeOperands | immediate | wide | onlyEVEX},
		"vpcmpeqd": {prefix66, page0F, 0x76, threeOperands | onlyVEX},
		"vpcmpgtd": {prefix66, page0F, 0x66, threeOperands | onlyVEX},
		"vpslld":   {prefix66, page0F, 0x72, immediate | shiftsLeft},
		"vpsllq":   {prefix66, page0F, 0x73, immediate | shiftsLeft | wideInEVEX},
		"vpsrld":   {prefix66, page0F, 0x72, immediate | shiftsRight},
		"vpsrlq":   {prefix66, page0F, 0x73, immediate | shiftsRight | wideInEVEX},

		"vpshufb":      {prefix66, page38, 0x00, threeOperands},
		"vpermilps":    {prefix66, page3A, 0x04, immediate},
		"vperm2f128":   {prefix66, page3A, 0x06, threeOperands | immediate | onlyVEX},
		"vshuff64x2":   {prefix66, page3A, 0x23, threeOperands | immediate | wide | onlyEVEX},
		"vextractf128": {prefix66, page3A, 0x19, reversed | immediate | onlyVEX},
		"vpunpckldq":   {prefix66, page0F, 0x62, threeOperands},
		"vpunpcklqdq":  {prefix66, page0F, 0x6C, threeOperands | wideInEVEX},

		"kmovw":    {noPrefix, page0F, 0x92, onlyVEX},
		"kmovw to": {noPrefix, page0F, 0x93, onlyVEX},
		"bzhi":     {noPrefix, page38, 0xF5, threeOperands | onlyVEX},
	}
	for name, o := range map[string]opcode{
		"vadd": {code: 0x58, form: threeOperands}, "vsub": {code: 0x5C, form: threeOperands},
		"vmul": {code: 0x59, form: threeOperands}, "vdiv": {code: 0x5E, form: threeOperands},
		"vmax": {code: 0x5F, form: threeOperands}, "vmin": {code: 0x5D, form: threeOperands},
		"vand": {code: 0x54, form: threeOperands}, "vor": {code: 0x56, form: threeOperands},
		"vxor": {code: 0x57, form: threeOperands}, "vcmp": {code: 0xC2, form: threeOperands | immediate},
		"vsqrt": {code: 0x51},
	} {
		table[name+"ps"], table[name+"pd"] = opcode{noPrefix, page0F, o.code, o.form}, opcode{prefix66, page0F, o.code, o.form | wideInEVEX}
	}
	for name, o := range map[string]opcode{
		"vfmadd213": {code: 0xA8}, "vfmadd231": {code: 0xB8}, "vscalef": {code: 0x2C, form: onlyEVEX}, "vblendm": {code: 0x65, form: onlyEVEX},
	} {
		o.prefix, o.page, o.form = prefix66, page38, o.form|threeOperands
		table[name+"ps"], table[name+"pd"] = o, opcode{o.prefix, o.page, o.code, o.form | wide}
	}
	for sizes, code := range map[string]uint8{"bd": 1, "bq": 2, "wd": 3, "wq": 4, "dq": 5} {
		table["vpmovsx"+sizes], table["vpmovzx"+sizes] = opcode{prefix66, page38, 0x20 + code, 0}, opcode{prefix66, page38, 0x30 + code, 0}
	}
	for bits, o := range map[string]opcode{
		"8": {prefix: prefixF2}, "16": {prefix: prefixF2, form: wide}, "32": {prefix: prefixF3}, "64": {prefix: prefixF3, form: wide},
	} {
		table["vmovdqu"+bits] = opcode{o.prefix, page0F, 0x6F, o.form | onlyEVEX}
		table["vmovdqu"+bits+" to"] = opcode{o.prefix, page0F, 0x7F, o.form | onlyEVEX | reversed}
	}
	return table
}()

// A generalOpcode is an instruction on general registers.
type generalOpcode struct {
	bits      int // of its operands
	code      []byte
	digit     int // in place of the register, or takesRegister
	immediate int // bytes
}

const takesRegister = -1

// The names are mnemonics, with a word more where there are several forms.
var generalOpcodes = map[string]generalOpcode{
	"mov":         {64, []byte{0x8B}, takesRegister, 0},
	"mov to":      {64, []byte{0x89}, takesRegister, 0},
	"mov word-to": {16, []byte{0x89}, takesRegister, 0},
	"mov byte-to": {8, []byte{0x88}, takesRegister, 0},
	"mov byte":    {8, []byte{0x8A}, takesRegister, 0},
	"mov number":  {64, []byte{0xC7}, 0, 4},
	"movzx byte":  {32, []byte{0x0F, 0xB6}, takesRegister, 0},
	"movzx word":  {32, []byte{0x0F, 0xB7}, takesRegister, 0},
	"lea":         {64, []byte{0x8D}, takesRegister, 0},
	"add":         {64, []byte{0x03}, takesRegister, 0},
	"add to":      {64, []byte{0x01}, takesRegister, 0},
	"add number":  {64, []byte{0x81}, 0, 4},
	"and number":  {64, []byte{0x81}, 4, 4},
	"sub number":  {64, []byte{0x81}, 5, 4},
	"cmp number":  {64, []byte{0x81}, 7, 4},
	"ror":         {64, []byte{0xC1}, 1, 1},
	"shl":         {64, []byte{0xC1}, 4, 1},
	"shr":         {64, []byte{0xC1}, 5, 1},
	"prefetcht1":  {32, []byte{0x0F, 0x18}, 2, 0},
	"prefetchw":   {32, []byte{0x0F, 0x0D}, 1, 0},
	"prefetcht0":  {32, []byte{0x0F, 0x18}, 1, 0},
}
