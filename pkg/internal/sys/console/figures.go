package console

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Ms writes a time in milliseconds to about three digits, with its unit.
func Ms(ms float64) string {
	switch {
	case ms < 99.95:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 999.5:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 9995:
		return fmt.Sprintf("%.2f s", ms/1000)
	case ms < 99950:
		return fmt.Sprintf("%.1f s", ms/1000)
	default:
		return (time.Duration(math.Round(ms/1000)) * time.Second).String()
	}
}

// Count writes a number that is not negative, and a noun, as in "1 pod" and "1,200 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Number(n) + " " + noun + "s"
}

// Number writes a number that is not negative in groups of three digits.
func Number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Number(n/1000), n%1000)
}

// List writes names as in "a, b and c", or past the most that are wanted as in "a, b and 7 more".
func List(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %s more", strings.Join(names[:most], ", "), Number(len(names)-most))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

// Pod names a pod as kubectl does, or else by the start of its container's ID.
func Pod(namespace, name, containerID string) string {
	switch {
	case name == "" && containerID == "":
		return "-"
	case name == "":
		return fmt.Sprintf("%.12s", containerID)
	case namespace == "":
		return name
	}
	return namespace + "/" + name
}
