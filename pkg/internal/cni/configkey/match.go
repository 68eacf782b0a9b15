package configkey

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// A Match says how near a name is to a key's.
type Match int

// The degrees of a match.
const (
	Unlike  Match = iota // some other key
	Similar              // two typos away, or as near to two keys: too far to guess
	Same                 // apart by case, punctuation, a plural and one typo at most
)

// Find returns the key that a name, with this value, most likely stands for.
func (s Schema) Find(name string, value json.RawMessage) (Key, Match) {
	if commentedOut(name) || len(name) > 64 {
		return Key{}, Unlike
	}
	typed := fold(name)
	var nearest Key
	fewest, tie := 3, false
	for _, key := range s {
		known := fold(key.Name)
		n := min(typos(typed, known), typos(singular(typed), singular(known)))
		switch {
		// Too many words are one letter from "id", "mtu" or "pace".
		case n == 1 && len(known) < 5 && !anagram(typed, known):
		case n == 2 && (len(known) < 6 || typed[0] != known[0] || KindOf(value) != key.Kind):
		case n < fewest:
			nearest, fewest, tie = key, n, false
		case n == fewest:
			tie = true
		}
	}
	switch {
	case fewest > 2:
		return Key{}, Unlike
	case fewest == 2 || tie:
		return nearest, Similar
	}
	return nearest, Same
}

// commentedOut reports whether a key has been turned off in one of the ways that
// stand in for comments in JSON.
func commentedOut(name string) bool {
	name = strings.ToLower(strings.TrimSpace(name))
	return slices.ContainsFunc([]string{"_", "#", "//", "x-", "x_"}, func(mark string) bool { return strings.HasPrefix(name, mark) })
}

// fold keeps only a name's letters, in lower case, and its digits.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

func singular(word string) string { return strings.TrimSuffix(word, "s") }

// typos is the edit distance, with two letters that changed places as one edit.
func typos(a, b string) int {
	n := levenshtein.ComputeDistance(a, b)
	if n == 2 && anagram(a, b) {
		return 1
	}
	return n
}

func anagram(a, b string) bool {
	x, y := []byte(a), []byte(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}
