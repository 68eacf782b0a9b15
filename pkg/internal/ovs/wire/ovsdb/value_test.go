package ovsdb

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestGettersReadOnlyTheirOwnType(t *testing.T) {
	type read struct {
		String  string
		Int     int
		UUID    UUID
		Strings []string
		Map     map[string]string
	}
	for text, want := range map[string]read{
		``:                              {},
		`null`:                          {},
		`["set",[]]`:                    {},
		`["set",[["uuid","a"]]]`:        {},
		`["map",[["k",1]]]`:             {},
		`["uuid"]`:                      {},
		`1.5`:                           {},
		`-1`:                            {Int: -1},
		`"one"`:                         {String: "one", Strings: []string{"one"}},
		`["set",["a","b"]]`:             {Strings: []string{"a", "b"}},
		`["uuid","a"]`:                  {UUID: "a"},
		`["map",[["k","v"],["l","w"]]]`: {Map: map[string]string{"k": "v", "l": "w"}},
	} {
		r := Row{"c": Value(text)}
		if diff := cmp.Diff(want, read{r.String("c"), r.Int("c"), r.UUID("c"), r.Strings("c"), r.Map("c")}, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", text, diff)
		}
	}
}

func TestNewUUIDKeepsEveryBit(t *testing.T) {
	if got, want := NewUUID(0x0123456789abcdef, 0xfedcba9876543210), UUID("01234567-89ab-cdef-fedc-ba9876543210"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := NewUUID(1, 2), UUID("00000000-0000-0001-0000-000000000002"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// FuzzText checks that a pod's name, or any other text, stays text in a request.
func FuzzText(f *testing.F) {
	f.Add("key", "value")
	f.Add(`"]],"op":"delete`, "\\\x00\xff\u2028}")
	f.Fuzz(func(t *testing.T, key, value string) {
		var got struct {
			Op  string
			Row Row
		}
		op := Update("Port", Named(key), Row{"name": String(value), "external_ids": Map(map[string]string{key: value})})
		if err := json.Unmarshal(op, &got); err != nil {
			t.Fatalf("%s: %v", op, err)
		}
		key, value = string([]rune(key)), string([]rune(value)) // JSON has no invalid UTF-8
		if got.Op != "update" || got.Row.String("name") != value || !cmp.Equal(got.Row.Map("external_ids"), map[string]string{key: value}) {
			t.Errorf("%q and %q were sent as %s", key, value, op)
		}
	})
}
