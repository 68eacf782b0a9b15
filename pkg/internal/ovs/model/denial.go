package model

import (
	"net/netip"
	"time"
)

// A Denial is the packets of one kind that the bridge or the firewall has denied. Only the client's port may differ among them.
type Denial struct {
	Reason   string // as in the metric
	Audited  bool   // they were let through
	From, To Party  // the client and the server
	Protocol uint8
	Port     uint16 // the server's
}

// A Party is one end of a connection.
type Party struct {
	Addr netip.Addr
	// Key is the pod's, as far as the packet tells. Parts that it does not are 0.
	Key Key
	// Port is the number of the bridge's port by which a packet with a false source came.
	Port int
}

// A Tally is how often the node has met a denial since it began to count it.
type Tally struct {
	ID string // tells it from any other, which may be of the same denial
	Denial
	Packets uint64
	Age     time.Duration
}

// DenialsPerSender is how many different denials the node counts at once for one sender. It counts the rest as left out.
const DenialsPerSender = 256
