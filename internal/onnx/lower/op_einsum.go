package lower

func init() {
	define("Einsum", func(c *call) *tensor { return c.Einsum(c.word("equation"), table(c, len(c.in), c.x)...) })
}
