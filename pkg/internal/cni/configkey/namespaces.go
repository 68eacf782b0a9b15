package configkey

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// Namespaces returns the patterns that a list of Kubernetes namespaces or globs
// stands for: in lower case, without stray spaces, and split at commas. A pattern
// that still cannot match any namespace is an error that names key.
func Namespaces(key string, written []string, w *Warnings) (cni.Globs, error) {
	patterns := make(cni.Globs, 0, len(written))
	for _, text := range written {
		if canMatch(text) {
			patterns = append(patterns, text)
			continue
		}
		// To path.Match, the shell's [!a] would mean "!" or "a".
		meant := Split(strings.ReplaceAll(strings.ToLower(text), "[!", "[^"))
		if len(meant) == 0 || slices.ContainsFunc(meant, func(p string) bool { return !canMatch(p) }) {
			return nil, cni.BadKey(key, `has the malformed pattern %+.80q, which no namespace can match: use lower-case letters, digits and dashes, or a glob such as "trial-*"`, text)
		}
		w.Addf(key, "has %+.80q, which is read as %.80q", text, meant)
		patterns = append(patterns, meant...)
	}
	return patterns, nil
}

// Split returns the items in a string that may hold several, joined by commas or
// semicolons, without the spaces and invisible characters around them.
func Split(text string) []string {
	var items []string
	start, inClass := 0, false
	for i, c := range text + "," {
		switch {
		case c == '[' || c == ']':
			inClass = c == '['
		case (c == ',' || c == ';') && (!inClass || i == len(text)):
			if item := strings.TrimFunc(text[start:i], invisible); item != "" {
				items = append(items, item)
			}
			start = i + 1
		}
	}
	return items
}

func invisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// canMatch reports whether a pattern matches some RFC 1123 label, as the name of a namespace is.
func canMatch(pattern string) bool {
	if pattern == "" || pattern[0] == '-' || pattern[len(pattern)-1] == '-' || strings.Contains(pattern, "[!") {
		return false
	}
	length, inClass := 0, false
	for _, c := range pattern {
		switch {
		case unicode.IsUpper(c):
			return false
		case c == '[' || c == ']' && inClass:
			inClass = c == '['
		case inClass || c == '*' || c == '\\':
		case c >= 'a' && c <= 'z' || c >= '0' && c <= '9' || c == '-' || c == '?':
			length++
		default:
			return false
		}
	}
	// "[shop, bank]" is a list that was put in quotes. As a glob it matches one letter.
	quotedList := length == 0 && !strings.Contains(pattern, "*") && strings.Count(pattern, "[") == 1 && len(pattern) > len("[a-z]")
	_, err := path.Match(pattern, "")
	return err == nil && length <= 63 && !quotedList
}
