package chattemplate

import (
	"fmt"
	"slices"
	"strings"
)

// reserved starts the names of the helpers that a rewritten template calls. No template may use such a name itself.
const reserved = "tenon__"

// A rewriter writes a template again, with each value passed through a helper that charges for it.
type rewriter struct {
	literals []string
	tokens   []string // what is left of the current tag
	line     int
	depth    int
	blocks   []block // the open ones
	output   []string
}

type block struct {
	start    int      // its statement's place in the output
	assigned []string // for a loop, the names that its body sets
	isLoop   bool
}

func rewrite(tags []tag) (source string, literals []string) {
	r := &rewriter{line: 1}
	for _, t := range tags {
		// The white space that keeps the line numbers is trimmed by the tag before it.
		r.output = append(r.output, " "+strings.Repeat("\n", t.line-r.line))
		r.tokens, r.line = t.tokens, t.line
		switch {
		case t.opener == "{%":
			r.statement()
		case t.opener == "{{":
			r.print(r.expression())
		case t.text != "":
			r.print(r.literal(t.text))
		}
		if len(r.tokens) > 0 {
			r.fail("did not expect %.50s", r.tokens[0])
		}
	}
	return "{#- -#}" + strings.Join(r.output, ""), r.literals
}

func helper(name string, args ...string) string {
	return reserved + name + "(" + strings.Join(args, ", ") + ")"
}

func (r *rewriter) print(value string) {
	r.output = append(r.output, "{{- "+helper("print", value)+" -}}")
}

func statementText(words ...string) string { return "{%- " + strings.Join(words, " ") + " -%} " }

func (r *rewriter) literal(text string) string {
	r.literals = append(r.literals, text)
	return fmt.Sprintf("%sliterals[%d]", reserved, len(r.literals)-1)
}

func (r *rewriter) fail(format string, args ...any) {
	refuse("line %d: %s", r.line, fmt.Sprintf(format, args...))
}

func (r *rewriter) peek(ahead int) string {
	if ahead >= len(r.tokens) {
		return ""
	}
	return r.tokens[ahead]
}

func (r *rewriter) next() string {
	if len(r.tokens) == 0 {
		r.fail("the tag ends too soon")
	}
	token := r.tokens[0]
	r.tokens = r.tokens[1:]
	return token
}

// take returns the next token if it is one of those given, and otherwise leaves it.
func (r *rewriter) take(tokens ...string) string {
	if slices.Contains(tokens, r.peek(0)) {
		return r.next()
	}
	return ""
}

func (r *rewriter) expect(token string) {
	if r.take(token) == "" {
		r.fail("expected %s, but found %.50q", token, r.peek(0))
	}
}

func isName(token string) bool {
	return token != "" && (token[0] == '_' || token[0]|0x20 >= 'a' && token[0]|0x20 <= 'z')
}

func (r *rewriter) name() string {
	if !isName(r.peek(0)) {
		r.fail("expected a name, but found %.50q", r.peek(0))
	}
	return r.next()
}

func (r *rewriter) statement() {
	keyword := r.name()
	words, opens := []string{keyword}, true
	switch keyword {
	case "if", "elif":
		words, opens = append(words, r.expression()), keyword == "if"
	case "for":
		words = append(words, r.loopHeader()...)
	case "set":
		words = append(words, r.assignment()...)
		opens = len(words) == 2
	case "macro":
		words = append(words, r.name(), r.parameters())
	case "filter":
		if r.take("trim") == "" {
			r.fail("a block with the filter %.50s is not supported", r.peek(0))
		}
		words = append(words, "trim")
	case "generation":
	case "else", "break", "continue":
		opens = false
	case "endif", "endfor", "endset", "endmacro", "endfilter", "endgeneration":
		r.closeBlock(keyword)
		opens = false
	default:
		r.fail("the statement %.50s is not supported", keyword)
	}
	if opens {
		if r.blocks = append(r.blocks, block{start: len(r.output), isLoop: keyword == "for"}); len(r.blocks) > maxDepth {
			r.fail("blocks are nested more than %d deep", maxDepth)
		}
	}
	r.output = append(r.output, statementText(words...))
}

// loopHeader rewrites "for a, b in items if condition". The library gives the condition only the last name, which holds the pair.
func (r *rewriter) loopHeader() []string {
	names := []string{r.name()}
	for r.take(",") != "" {
		names = append(names, r.name())
	}
	r.expect("in")
	words := []string{strings.Join(names, ", "), "in", r.disjunction()}
	if r.take("if") != "" {
		var tokens []string
		for i, token := range r.tokens {
			if place := slices.Index(names, token); place >= 0 && len(names) > 1 && (i == 0 || r.tokens[i-1] != ".") {
				tokens = append(tokens, names[1], "[", fmt.Sprint(place), "]")
			} else {
				tokens = append(tokens, token)
			}
		}
		r.tokens = tokens
		words = append(words, "if", "("+r.expression()+")")
	}
	return words
}

func (r *rewriter) assignment() []string {
	name := r.name()
	if r.take(".") != "" {
		target := name + "." + r.name()
		r.expect("=")
		return []string{target, "=", helper("member", name, r.expression())}
	}
	for i := len(r.blocks) - 1; i >= 0; i-- {
		if b := &r.blocks[i]; b.isLoop {
			b.assigned = append(b.assigned, name)
			break
		}
	}
	if len(r.tokens) == 0 {
		return []string{name}
	}
	r.expect("=")
	return []string{name, "=", r.expression()}
}

// closeBlock makes each pass of a loop start with the outer values of the names that it sets. The library would keep those of the last pass.
func (r *rewriter) closeBlock(keyword string) {
	if len(r.blocks) == 0 {
		r.fail("did not expect %s", keyword)
	}
	b := r.blocks[len(r.blocks)-1]
	r.blocks = r.blocks[:len(r.blocks)-1]
	header, _, _ := strings.Cut(r.output[b.start], " in ")
	loopNames := strings.Fields(strings.ReplaceAll(header, ",", " "))
	var before, inside strings.Builder
	for _, name := range slices.Compact(slices.Sorted(slices.Values(b.assigned))) {
		if outer := fmt.Sprintf("%souter%d_%s", reserved, b.start, name); !slices.Contains(loopNames, name) {
			before.WriteString(statementText("set", outer, "=", name))
			inside.WriteString(statementText("set", name, "=", outer))
		}
	}
	if b.isLoop {
		r.output[b.start] = before.String() + r.output[b.start] + "{{- " + helper("print", "''") + " -}} " + inside.String()
	}
}

// parameters rewrites a macro's parameters. The library cuts them at every comma, so a default may have none.
func (r *rewriter) parameters() string {
	r.expect("(")
	return "(" + r.list(")", func() string {
		name := r.name()
		if r.take("=") == "" {
			return name
		}
		value := r.expression()
		if strings.Contains(value, ",") {
			r.fail("the default of %.50s is too complex", name)
		}
		return name + "=" + value
	}) + ")"
}

// list rewrites items that commas separate, up to a closing bracket.
func (r *rewriter) list(closer string, item func() string) string {
	var items []string
	for r.take(closer) == "" {
		if items = append(items, item()); r.peek(0) != closer {
			r.expect(",")
		}
	}
	return strings.Join(items, ", ")
}
