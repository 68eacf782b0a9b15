package pipeline

import of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"

// Every register is named here. One that has done its job gets a second name for its next.
const (
	srcTenant = of.Reg0
	dstTenant = of.Reg1
	outPort   = of.Reg2
	relayed   = of.Reg3 // 1 if the node is passing on a local pod's packet
	invalid   = of.Reg4 // 1 if the connection tracker refused the packet
	expected  = of.Reg5 // see tunnel.go

	// The two ends' model.Key.
	srcNamespace, srcPod = of.Reg6, of.Reg7
	dstNamespace, dstPod = of.Reg8, of.Reg9

	// A lookup of a pod takes podKey and an address. It leaves in peer the pod's
	// identity and the directions in which it is isolated, and in podKey its key.
	podKey   = of.Metadata
	subject  = of.Reg10 // what peer held for the pod whose rules apply
	peer     = of.Reg11
	address4 = of.Reg15
	address6 = of.XXReg3
)

// addressWords are address6, as a match must name it. The last is address4.
var addressWords = []of.Field{of.Reg12, of.Reg13, of.Reg14, of.Reg15}

// The second names.
const (
	askedFor  = srcTenant // the address in an ARP request
	halfWay   = invalid   // 1 for a TCP packet that opens no connection
	port      = srcTenant // that policies judge by
	reason    = dstTenant // a Drop, or 0
	resume    = expected  // the table from which the packet came to be judged
	bothPorts = subject   // a UDP client's and its server's
	origin    = subject   // what tells the sender of a denied packet from others
	isCounted = subject   // in its lowest bit, whether that sender may have one more denial
	cameBy    = peer      // the port of one with a false source
)

// In port, above its number, are its protocol and some flags.
const (
	highPortShift, highPort = 15, 1 << 15 // where clients' ports are
	protocolShift           = 16
	laterFragment           = 1 << 24 // so it has no port

	reversedShift, reversed         = 25, 1 << 25                 // the packet is being judged as a reply
	portsNotedShift, portsNoted     = 26, 1 << 26                 // in bothPorts
	answersShift, answers           = 27, 1 << 27                 // it answers a request that came in fragments, or in audit mode may be a reply
	pairNotedShift, pairNoted       = 28, 1 << 28                 // it is known whether its two addresses have any such request
	fromHighPortShift, fromHighPort = portsNotedShift, portsNoted // of its source, in audit mode
	replyShift, isReply             = 29, 1 << 29                 // the tracker says so
	auditedShift                    = 30                          // two bits have the model.Directions in which audit mode has let it through
)
