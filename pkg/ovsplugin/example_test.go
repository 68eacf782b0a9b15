package ovsplugin_test

import (
	"fmt"
	"os"
	"strings"

	"github.com/sluice-cni/sluice/pkg/ovsplugin"
)

// A plugin's main function passes its own environment and streams, and exits with the
// result. Here the call is a STATUS, for a config with a mistake.
func ExampleMain() {
	env := []string{"CNI_COMMAND=STATUS", "CNI_PATH=/opt/cni/bin"}
	config := `{"cniVersion": "1.1.0", "name": "pods", "type": "sluice-ovs", "subnets": ["10.128.0.1/23"]}`

	status := ovsplugin.Main(env, strings.NewReader(config), os.Stdout, os.Stderr)
	fmt.Println("exit status:", status)
	// Output:
	// {"cniVersion":"1.1.0","code":7,"msg":"config key \"subnets\" has 10.128.0.1/23, which is an address within a subnet: write 10.128.0.0/23"}
	// exit status: 1
}
