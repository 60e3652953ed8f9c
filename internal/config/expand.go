package config

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?`)
	urlStart  = regexp.MustCompile(`^\s*[A-Za-z][\w+.:-]*://`)
	dsnStart  = regexp.MustCompile(`^\s*\w+\s*=`)
)

// escaper returns what to write for a variable's content, given the result so far and the text that is yet to come.
type escaper func(before, content, after string) string

func verbatim(_, content, _ string) string { return content }

// expand fills in the variables of a scalar's text. What they hold is not searched for more of them.
func (v value) expand(text string, escape escaper) string {
	var out strings.Builder
	end := 0
	for _, at := range reference.FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(text[end:at[0]])
		end = at[1]
		switch {
		case text[at[0]:end] == "$${":
			out.WriteString("${")
		case at[2] < 0:
			v.fail("write ${NAME}, with no default or spaces, or $${ for a literal ${", "holds a ${ that does not start a variable")
		default:
			name := text[at[2]:at[3]]
			content, set := v.r.lookupEnv(name)
			if !set {
				v.fail("export "+name+"=…", "needs the environment variable %s, which is not set", name)
			}
			out.WriteString(escape(out.String(), content, text[end:]))
		}
	}
	return out.String() + text[end:]
}

// address reads a required URL or keyword DSN. Its variables are escaped for
// where they stand, so that a password may hold any character.
func (v value) address(fix string) string {
	switch text := v.required(fix); {
	case text == "" || v.content != "":
		return text
	case dsnStart.MatchString(v.node.Value):
		return v.expandDSN()
	default:
		return v.expand(v.node.Value, escapeInURL)
	}
}

// A variable is in the user-info if the next delimiter that was typed is an @.
var endsUserInfo = regexp.MustCompile(`^[^@/?#]*@`)

// escapeInURL escapes a variable that stands in the user-info, or in the value of a parameter.
func escapeInURL(before, content, after string) string {
	_, query, inQuery := strings.Cut(before, "?")
	parameter := query[strings.LastIndex(query, "&")+1:]
	if strings.Contains(parameter, "=") || !inQuery && urlStart.MatchString(before) && endsUserInfo.MatchString(after) {
		return strings.ReplaceAll(url.QueryEscape(content), "+", "%20")
	}
	return content
}

// dsnValue matches the value of one keyword, with its equals sign.
var dsnValue = regexp.MustCompile(`(?s)(=\s*)('(?:[^'\\]|\\.)*'|(?:[^\s\\]|\\.)*)`)

var anyMark = regexp.MustCompile(`[\x00\x01]`)

// expandDSN puts quotes around every value that holds a variable.
func (v value) expandDSN() string {
	// These stand for a variable until the values have been found: the first anywhere, the second in a value.
	const mark, quotedMark = "\x00", "\x01"
	var contents []string
	text := v.expand(anyMark.ReplaceAllString(v.node.Value, ""), func(_, content, _ string) string {
		contents = append(contents, content)
		return mark
	})
	text = dsnValue.ReplaceAllStringFunc(text, func(match string) string {
		parts := dsnValue.FindStringSubmatch(match)
		value := parts[2]
		if strings.Contains(value, mark) && value[0] != '\'' {
			value = "'" + strings.NewReplacer(`\\`, `\\`, `\'`, `\'`, `'`, `\'`).Replace(value) + "'"
		}
		return parts[1] + strings.ReplaceAll(value, mark, quotedMark)
	})
	return anyMark.ReplaceAllStringFunc(text, func(found string) string {
		content := contents[0]
		contents = contents[1:]
		if found == quotedMark {
			return strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(content)
		}
		return content
	})
}
