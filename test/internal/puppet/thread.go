package main

import "runtime"

// Only the main thread has the death signal that the wrapper asked for, and an
// exec from any other would lose it.
func init() { runtime.LockOSThread() }
