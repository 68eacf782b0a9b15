package sysmon

// GrowStack gives the calling goroutine a large stack while it is still shallow.
// Growing later, by doubling, walks all its frames each time, and the netlink
// library's 64 kB buffer makes sure of that. Only the pages that are used are touched.
// In the benchmark it saves the plugins about 5% of their CPU.
//
//go:noinline
func GrowStack() {
	if never {
		var frame [96 << 10]byte
		keep(&frame)
	}
}

var never bool

//go:noinline
func keep(*[96 << 10]byte) {}
