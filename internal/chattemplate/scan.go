package chattemplate

import (
	"regexp"
	"strconv"
	"strings"
)

// A tag is a stretch of the source: plain text, an expression to print, or a statement.
type tag struct {
	opener string   // "{{", "{%", or empty for text
	text   string   // for text
	tokens []string // for the others
	line   int
}

var (
	openerPattern = regexp.MustCompile(`\{[{%#][-+]?`)
	tokenPattern  = regexp.MustCompile(`(?s)^(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[A-Za-z_]\w*|\d+(?:\.\d+)?|\*\*|//|[=!<>]=|[-+*/%~<>=|.,:()\[\]{}])`)
	endRawPattern = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	escapePattern = regexp.MustCompile(`(?s)\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[0-7]{1,3}|.)`)
	closers       = map[string]string{"{{": "}}", "{%": "%}", "{#": "#}"}
)

// scan splits a template into tags. It drops white space as Jinja does with trim_blocks and lstrip_blocks, which transformers sets.
func scan(source string) (tags []tag) {
	rest := strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	line, atLineStart, isRaw := 1, true, false
	for {
		next := openerPattern
		if isRaw {
			next = endRawPattern
		}
		found := next.FindStringIndex(rest)
		if found == nil && isRaw {
			refuse("line %d: raw has no endraw", line)
		} else if found == nil {
			return append(tags, tag{text: rest, line: line})
		}
		text, start := rest[:found[0]], rest[found[0]:]
		opening := openerPattern.FindString(start)
		opener, indent := opening[:2], strings.LastIndexByte(text, '\n')+1
		line += strings.Count(text, "\n")
		if opening[2:] == "-" {
			text = strings.TrimRightFunc(text, isSpace)
		} else if opening == opener && opener != "{{" && (indent > 0 || atLineStart) && strings.TrimFunc(text[indent:], isSpace) == "" {
			text = text[:indent]
		}
		tags = append(tags, tag{text: text, line: line})

		current := tag{opener: opener, line: line}
		var closing string
		current.tokens, closing, rest = scanTag(start[len(opening):], closers[opener], line)
		statement := strings.Join(current.tokens, " ")
		isRaw = opener == "{%" && statement == "raw"
		if closing[0] == '-' {
			rest = strings.TrimLeftFunc(rest, isSpace)
		} else if closing[0] != '+' && opener != "{{" && !isRaw {
			rest = strings.TrimPrefix(rest, "\n")
		}
		consumed := start[:len(start)-len(rest)]
		line, atLineStart = line+strings.Count(consumed, "\n"), strings.HasSuffix(consumed, "\n")
		if opener == "{{" || opener == "{%" && !isRaw && statement != "endraw" {
			tags = append(tags, current)
		}
	}
}

// scanTag reads the inside of a tag. Its closing is the closer with any sign before it.
func scanTag(source, closer string, line int) (tokens []string, closing, rest string) {
	if closer == "#}" {
		end := strings.Index(source, closer)
		if end < 0 {
			refuse("line %d: a comment has no end", line)
		} else if end > 0 && strings.ContainsAny(source[end-1:end], "-+") {
			closer, end = source[end-1:end+2], end-1
		}
		return nil, closer, source[end+len(closer):]
	}
	for braces := 0; len(tokens) < maxTagTokens; {
		source = strings.TrimLeftFunc(source, isSpace)
		for _, closing := range []string{closer, "-" + closer, "+" + closer} {
			if rest, found := strings.CutPrefix(source, closing); found && braces <= 0 {
				return tokens, closing, rest
			}
		}
		token := tokenPattern.FindString(source)
		switch {
		case token == "":
			refuse("line %d: expected %s, but found %.20q", line, closer, source)
		case strings.HasPrefix(token, reserved):
			refuse("line %d: the name %.50s is reserved", line, token)
		case token == "{":
			braces++
		case token == "}":
			braces--
		}
		tokens, source = append(tokens, token), source[len(token):]
	}
	refuse("line %d: a tag has more than %d words and signs", line, maxTagTokens)
	return nil, "", ""
}

// unquote reads a string with Python's escapes.
func unquote(token string) string {
	return escapePattern.ReplaceAllStringFunc(token[1:len(token)-1], func(escape string) string {
		if code, err := strconv.ParseUint(escape[1:], 8, 16); err == nil {
			return string(rune(code))
		} else if c, _, _, err := strconv.UnquoteChar(escape, escape[1]); err == nil {
			return string(c)
		} else if escape == "\\\n" {
			return ""
		}
		return escape
	})
}
