package ovsdb

import (
	"maps"
	"slices"
	"time"
)

// An Op is one operation of a transaction.
type Op Value

// A Where picks rows. The zero Where picks them all.
type Where struct{ condition Value }

// Is picks the rows whose column has the value.
func Is(column string, value Value) Where { return Where{list(String(column), Value(`"=="`), value)} }

// Named picks a row by its name, which makes the server scan the table.
func Named(name string) Where { return Is("name", String(name)) }

// Where picks the row itself, without a scan.
func (u UUID) Where() Where { return Is("_uuid", u.Value()) }

func op(name, table string, where Where) Value {
	return object("op", String(name), "table", String(table)).with("where", list(where.condition))
}

// Insert adds a row.
func Insert(table string, id UUID, row Row) Op {
	return Op(object("op", Value(`"insert"`), "table", String(table)).with("uuid", String(string(id))).with("row", row.value()))
}

// Select reads columns.
func Select(table string, where Where, columns ...string) Op {
	return Op(op("select", table, where).with("columns", names(columns)))
}

// Update sets columns.
func Update(table string, where Where, row Row) Op {
	return Op(op("update", table, where).with("row", row.value()))
}

// Delete removes rows.
func Delete(table string, where Where) Op { return Op(op("delete", table, where)) }

// Mutate changes a column in place with a mutator such as "insert", "delete" or "+=".
func Mutate(table string, where Where, column, mutator string, value Value) Op {
	return Op(op("mutate", table, where).with("mutations", list(list(String(column), Value(`"`+mutator+`"`), value))))
}

// WaitWhile holds the transaction back for as long as the picked row has the
// given columns. Past the limit it fails, and [IsTimeout] is true.
func WaitWhile(table string, where Where, row Row, limit time.Duration) Op {
	return Op(op("wait", table, where).with("timeout", Int(int(limit.Milliseconds()))).with("until", Value(`"!="`)).
		with("columns", names(slices.Sorted(maps.Keys(row)))).with("rows", list(row.value())))
}

func names(columns []string) Value {
	values := make([]Value, len(columns))
	for i, column := range columns {
		values[i] = String(column)
	}
	return list(values...)
}
