package status

import "testing"

func TestSubnetThresholds(t *testing.T) {
	for used, want := range map[int]State{0: OK, 227: OK, 228: Warning, 252: Warning, 253: Failed} {
		var s Status
		if s.addSubnet(Subnet{Used: used, Size: 253}); s.Checks[0].State != want {
			t.Errorf("with %d in use: got %+v, want %s", used, s.Checks[0], want)
		}
	}
}
