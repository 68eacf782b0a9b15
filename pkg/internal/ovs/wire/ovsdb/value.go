package ovsdb

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// A Value is a datum in its wire form.
type Value []byte

// UnmarshalJSON keeps a copy of the text.
func (v *Value) UnmarshalJSON(text []byte) error {
	*v = bytes.Clone(text)
	return nil
}

// String returns a string atom.
func String(s string) Value {
	quoted, _ := json.Marshal(s) // a string always encodes
	return quoted
}

// Int returns an integer atom.
func Int(n int) Value { return Value(strconv.Itoa(n)) }

// A UUID names a row.
type UUID string

// NewUUID makes a UUID of two numbers. A client that chooses its rows' UUIDs
// need not look them up. The server must be of version 2.13 or later.
func NewUUID(high, low uint64) UUID {
	return UUID(fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", high>>32, high>>16&0xffff, high&0xffff, low>>48, low&(1<<48-1)))
}

// Value returns a reference to the row.
func (u UUID) Value() Value { return list(Value(`"uuid"`), String(string(u))) }

// Set returns a set of atoms.
func Set(atoms ...Value) Value { return list(Value(`"set"`), list(atoms...)) }

// Map returns a map of strings.
func Map(m map[string]string) Value {
	var pairs []Value
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pairs = append(pairs, Pair(String(key), String(m[key])))
	}
	return Pairs(pairs...)
}

// Pairs returns a map of any type.
func Pairs(pairs ...Value) Value { return list(Value(`"map"`), list(pairs...)) }

// Pair returns one entry for [Pairs].
func Pair(key, value Value) Value { return list(key, value) }

func list(values ...Value) Value {
	out := Value{'['}
	for i, v := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, v...)
	}
	return append(out, ']')
}

func object(key1 string, value1 Value, key2 string, value2 Value) Value {
	return Value("{}").with(key1, value1).with(key2, value2)
}

// with adds a member to an object. The key is ours, and needs no escaping.
func (v Value) with(key string, value Value) Value {
	v = v[:len(v)-1]
	if len(v) > 1 {
		v = append(v, ',')
	}
	return append(append(append(v, `"`+key+`":`...), value...), '}')
}

// A Row holds columns by name. Its getters give the zero value for a column
// that is missing, empty or of another type.
type Row map[string]Value

func (r Row) value() Value {
	out := Value("{}")
	for _, column := range slices.Sorted(maps.Keys(r)) {
		out = out.with(column, r[column])
	}
	return out
}

// String returns a string column.
func (r Row) String(column string) string { return decode[string](r[column]) }

// Int returns an integer column.
func (r Row) Int(column string) int { return decode[int](r[column]) }

// UUID returns a reference column; "_uuid" is the row's own.
func (r Row) UUID(column string) UUID { return decode[UUID](untag(r[column], "uuid")) }

// UUIDs returns a set of references.
func (r Row) UUIDs(column string) []UUID {
	if one := r.UUID(column); one != "" { // a set of one is written as its member
		return []UUID{one}
	}
	var ids []UUID
	for _, v := range decode[[]Value](untag(r[column], "set")) {
		ids = append(ids, decode[UUID](untag(v, "uuid")))
	}
	return ids
}

// Entries returns a map of any type as a Row, under the text of each key.
func (r Row) Entries(column string) Row {
	entries := Row{}
	for _, pair := range decode[[][2]Value](untag(r[column], "map")) {
		entries[cmp.Or(decode[string](pair[0]), string(pair[0]))] = pair[1]
	}
	return entries
}

// Strings returns a set of strings.
func (r Row) Strings(column string) []string {
	if one := r.String(column); one != "" {
		return []string{one}
	}
	return decode[[]string](untag(r[column], "set"))
}

// Map returns a map of strings.
func (r Row) Map(column string) map[string]string {
	m := map[string]string{}
	for _, pair := range decode[[][2]string](untag(r[column], "map")) {
		m[pair[0]] = pair[1]
	}
	return m
}

func untag(v Value, tag string) Value {
	if pair := decode[[2]Value](v); decode[string](pair[0]) == tag {
		return pair[1]
	}
	return nil
}

func decode[T any](v Value) T {
	var value, zero T
	if json.Unmarshal(v, &value) != nil {
		return zero
	}
	return value
}
