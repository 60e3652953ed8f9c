package config

import (
	"net/url"
	"regexp"
	"strings"
)

// piece is a stretch of a value: text as it was typed, or what a variable holds.
type piece struct {
	text     string
	variable bool
}

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?`)
	urlStart  = regexp.MustCompile(`^\s*[A-Za-z][\w+.:-]*://`)
	dsnStart  = regexp.MustCompile(`^\s*\w+\s*=`)
)

// pieces looks up the variables of a scalar. What they hold is not searched for
// more of them.
func (v value) pieces() []piece {
	if v.content != "" {
		return []piece{{}, {text: v.content, variable: true}}
	}
	text := v.node.Value
	var pieces []piece
	end := 0
	for _, at := range reference.FindAllStringSubmatchIndex(text, -1) {
		pieces = append(pieces, piece{text: text[end:at[0]]})
		end = at[1]
		switch {
		case text[at[0]:end] == "$${":
			pieces = append(pieces, piece{text: "${"})
		case at[2] < 0:
			v.fail("write ${NAME}, with no default or spaces, or $${ for a literal ${", "holds a ${ that does not start a variable")
		default:
			name := text[at[2]:at[3]]
			content, set := v.r.lookupEnv(name)
			if !set {
				v.fail("export "+name+"=…", "needs the environment variable %s, which is not set", name)
			}
			pieces = append(pieces, piece{text: content, variable: true})
		}
	}
	return append(pieces, piece{text: text[end:]})
}

func joinPlain(pieces []piece) string {
	var out strings.Builder
	for _, p := range pieces {
		out.WriteString(p.text)
	}
	return out.String()
}

// address reads a required URL or keyword DSN. Its variables are escaped for
// where they stand, so that a password may hold any character.
func (v value) address(fix string) string {
	if v.required(fix) == "" {
		return ""
	}
	return v.expanded("", func(pieces []piece) string {
		if dsnStart.MatchString(pieces[0].text) {
			return joinDSN(pieces)
		}
		return joinURL(pieces)
	})
}

func joinURL(pieces []piece) string {
	// A variable is in the user-info if the next delimiter that was typed is an @.
	beforeAt := make([]bool, len(pieces)+1)
	for i := len(pieces) - 1; i >= 0; i-- {
		beforeAt[i] = beforeAt[i+1]
		if at := strings.IndexAny(pieces[i].text, "@/?#"); at >= 0 && !pieces[i].variable {
			beforeAt[i] = pieces[i].text[at] == '@'
		}
	}
	var out strings.Builder
	var inQuery, inParameter bool
	for i, p := range pieces {
		text := p.text
		if p.variable && (inParameter || beforeAt[i] && !inQuery && urlStart.MatchString(out.String())) {
			text = strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
		}
		for _, c := range text {
			inQuery = inQuery || c == '?'
			inParameter = inQuery && (c == '=' || inParameter && c != '&')
		}
		out.WriteString(text)
	}
	return out.String()
}

// dsnValue matches the value of one keyword, with its equals sign.
var dsnValue = regexp.MustCompile(`(?s)(=\s*)('(?:[^'\\]|\\.)*'|(?:[^\s\\]|\\.)*)`)

// joinDSN puts quotes around every value that holds a variable.
func joinDSN(pieces []piece) string {
	const mark = "\x00" // stands for a variable, until the values have been found
	var marked strings.Builder
	var contents []string
	for _, p := range pieces {
		if p.variable {
			contents = append(contents, p.text)
			marked.WriteString(mark)
		} else {
			marked.WriteString(strings.ReplaceAll(p.text, mark, ""))
		}
	}
	fill := func(text string, escape func(string) string) string {
		parts := strings.Split(text, mark)
		for i := 1; i < len(parts); i++ {
			parts[i] = escape(contents[0]) + parts[i]
			contents = contents[1:]
		}
		return strings.Join(parts, "")
	}
	asIs := func(s string) string { return s }
	inQuotes := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace
	bareQuotes := strings.NewReplacer(`\\`, `\\`, `\'`, `\'`, `'`, `\'`).Replace

	var out strings.Builder
	text, end := marked.String(), 0
	for _, at := range dsnValue.FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(fill(text[end:at[4]], asIs))
		value := text[at[4]:at[5]]
		if strings.Contains(value, mark) && value[0] != '\'' {
			value = "'" + bareQuotes(value) + "'"
		}
		out.WriteString(fill(value, inQuotes))
		end = at[5]
	}
	return out.String() + fill(text[end:], asIs)
}
