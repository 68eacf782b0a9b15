package wrapper_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-cni/sluice/pkg/wrapper"
)

// One ADD, passed to a delegate that is a shell script. A plugin's main function is
// os.Exit(wrapper.Main(os.Environ(), os.Stdin, os.Stdout, os.Stderr)).
func ExampleMain() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	const script = "#!/bin/sh\necho '{\"ips\":[{\"address\":\"10.0.0.2/24\"}]}'\n"
	if err := os.WriteFile(filepath.Join(dir, "fixed"), []byte(script), 0o755); err != nil {
		log.Fatal(err)
	}

	env := []string{"CNI_COMMAND=ADD", "CNI_CONTAINERID=4f1c", "CNI_NETNS=" + dir + "/netns", "CNI_IFNAME=eth0", "CNI_PATH=" + dir}
	config := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "type": "sluice",
		"runDir": %q, "logFile": "/dev/null", "delegates": [{"type": "fixed"}]}`, dir)
	status := wrapper.Main(env, strings.NewReader(config), os.Stdout, os.Stderr)
	fmt.Println("exit status", status)
	// Output:
	// {"cniVersion":"1.0.0","ips":[{"address":"10.0.0.2/24"}]}
	// exit status 0
}
