package chattemplate

import (
	"slices"
	"strings"
)

// libraryFilters are those that the library gets right, and whose results are no more than a few times their inputs.
var libraryFilters = strings.Fields(`abs batch capitalize count d default dictsort e escape first float int items last length list
	lower max min reverse round safe sort sum title unique upper wordcount`)

// choosingFilters are the library's too. The number is how many arguments they have before the name of a test.
var choosingFilters = map[string]int{"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}

func isString(token string) bool {
	return strings.HasPrefix(token, "'") || strings.HasPrefix(token, `"`)
}

func (r *rewriter) expression() string {
	if r.depth++; r.depth > maxDepth {
		r.fail("an expression is nested more than %d deep", maxDepth)
	}
	defer func() { r.depth-- }()
	text := r.disjunction()
	for r.take("if") != "" {
		if text = "(" + text + " if " + r.disjunction(); r.take("else") != "" {
			text += " else " + r.expression()
		}
		text += ")"
	}
	return text
}

// disjunction rewrites terms and the operators between them, whose order of precedence the library knows.
func (r *rewriter) disjunction() string {
	var words []string
	for {
		for r.take("not") != "" {
			words = append(words, "not")
		}
		words = append(words, r.term())
		if r.peek(0) == "not" && r.peek(1) == "in" {
			words = append(words, r.next())
		}
		operator := r.take("or", "and", "in", "==", "!=", "<", "<=", ">", ">=", "+", "-", "~")
		if operator == "" {
			return "(" + strings.Join(words, " ") + ")"
		}
		words = append(words, operator)
	}
}

func (r *rewriter) term() string {
	text := r.power()
	for {
		switch operator := r.take("*", "/", "//", "%"); operator {
		case "":
			return text
		case "*":
			text = helper("times", text, r.power())
		case "%":
			text = helper("remainder", text, r.power())
		default:
			text = "(" + text + operator + r.power() + ")"
		}
	}
}

func (r *rewriter) power() string {
	text := r.operand()
	for r.take("**") != "" {
		text = "(" + text + "**" + r.operand() + ")"
	}
	return text
}

// operand rewrites a value with its signs, attributes, subscripts, calls, filters and tests.
func (r *rewriter) operand() string {
	signs := ""
	for r.peek(0) == "-" || r.peek(0) == "+" {
		signs += r.next()
	}
	text := r.trailers(r.atom())
	if signs != "" {
		text = "(" + signs + text + ")"
	}
	for {
		switch r.take("|", "is") {
		case "|":
			text = r.filter(text)
		case "is":
			text = r.test(text)
		default:
			return helper("charge", text)
		}
	}
}

func (r *rewriter) atom() string {
	switch token := r.next(); {
	case isString(token):
		text := unquote(token)
		for isString(r.peek(0)) {
			text += unquote(r.next())
		}
		return r.literal(text)
	case token == "(":
		return "(" + r.tuple() + ")"
	case token == "[":
		return "[" + r.list("]", r.expression) + "]"
	case token == "{":
		return "{ " + r.list("}", func() string {
			key := r.expression()
			r.expect(":")
			return key + ": " + r.expression()
		}) + " }"
	case token == "null": // It is an undefined name in Jinja, and None in the library.
		return reserved + token
	case isName(token) || token[0] >= '0' && token[0] <= '9':
		return token
	default:
		r.fail("did not expect %s", token)
		return ""
	}
}

func (r *rewriter) tuple() string {
	if r.take(")") != "" {
		return ""
	}
	text := r.expression()
	if r.take(",") != "" {
		return text + ", " + r.list(")", r.expression)
	}
	r.expect(")")
	return text
}

func (r *rewriter) trailers(text string) string {
	for {
		switch r.take(".", "[", "(") {
		case ".":
			name := r.next()
			if !isName(name) {
				text += "[" + r.index(name) + "]"
			} else if stringMethods[name] != nil && r.take("(") != "" {
				text = helper(name+"_method", helper("charge", text), r.arguments())
			} else {
				text += "." + name
			}
		case "[":
			text += "[" + r.subscript() + "]"
		case "(":
			text = helper("call", text, r.arguments())
		default:
			return text
		}
	}
}

func (r *rewriter) index(token string) string {
	if strings.Trim(token, "0123456789") != "" {
		r.fail("did not expect %.50s after a dot", token)
	}
	return token
}

func (r *rewriter) subscript() string {
	var parts []string
	for more := true; more; more = r.take(":") != "" {
		if parts = append(parts, ""); r.peek(0) != ":" && r.peek(0) != "]" {
			parts[len(parts)-1] = r.expression()
		}
	}
	r.expect("]")
	for i, part := range parts {
		if len(parts) > 1 && part != "" {
			parts[i] = helper("bound", part)
		}
	}
	return strings.Join(parts, ":")
}

func (r *rewriter) arguments() string {
	return r.list(")", func() string {
		if r.peek(1) == "=" {
			return r.name() + r.next() + r.expression()
		}
		return r.expression()
	})
}

func (r *rewriter) filter(value string) string {
	name, args := r.name(), ""
	start := r.tokens
	if r.take("(") != "" {
		args = r.arguments()
	}
	if name != "length" { // Loops ask for the length of the messages on every pass.
		value = helper("charge", value)
	}
	before, chooses := choosingFilters[name]
	if chooses && len(start)-len(r.tokens) <= 2+before { // No test is named, and the library needs a name for its default.
		args = strings.TrimPrefix(args+", '"+[]string{"", "truthy"}[before]+"'", ", ")
	}
	switch {
	case filters[name] != nil:
		return helper(name+"_filter", value, args)
	case chooses || slices.Contains(libraryFilters, name):
		return value + "|" + name + "(" + args + ")"
	}
	return helper("unknown", "'"+name+"'") // It is an error only if it runs, as most such filters are for tools.
}

func (r *rewriter) test(value string) string {
	negation, name, args := r.take("not"), r.name(), ""
	switch next := r.peek(0); {
	case r.take("(") != "":
		args = r.list(")", r.expression)
	case isString(next) || next == "[" || next != "" && next[0] >= '0' && next[0] <= '9' ||
		isName(next) && !slices.Contains([]string{"and", "or", "else", "if", "is", "in", "not"}, next):
		args = helper("charge", r.trailers(r.atom()))
	}
	if name == "sequence" { // In Jinja, strings and dictionaries are sequences too.
		name = "iterable"
	}
	if args != "" {
		value = helper("charge", value)
	}
	return "(" + value + " is " + negation + " " + name + "(" + args + "))"
}
