//go:build e2e

// Multus plays the thin plugin of Multus, in what matters to Sluice. It runs the copy of the default network that is in
// its own config, and then the NetworkAttachmentDefinition that the pod names. It passes no cgroupPath to either.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

type config struct {
	CNIVersion, Kubeconfig string
	Delegates              []json.RawMessage
}

func main() {
	skel.PluginMainFuncs(skel.CNIFuncs{Add: run, Del: run}, version.All, "")
}

func run(args *skel.CmdArgs) error {
	var c config
	if err := json.Unmarshal(args.StdinData, &c); err != nil {
		return err
	}
	runtime, pod := libcni.RuntimeConf{ContainerID: args.ContainerID, NetNS: args.Netns}, map[string]string{}
	for pair := range strings.SplitSeq(args.Args, ";") {
		key, value, _ := strings.Cut(pair, "=")
		runtime.Args, pod[key] = append(runtime.Args, [2]string{key, value}), value
	}
	networks, err := c.networks(pod["K8S_POD_NAMESPACE"], pod["K8S_POD_NAME"])
	if err != nil {
		return err
	}
	plugins := libcni.NewCNIConfigWithCacheDir(filepath.SplitList(args.Path), "/var/lib/cni/multus", nil)
	var results []types.Result
	for i, network := range networks {
		list, err := libcni.NetworkConfFromBytes(network)
		if err != nil {
			return err
		}
		if runtime.IfName = args.IfName; i > 0 {
			runtime.IfName = fmt.Sprint("net", i)
		}
		if os.Getenv("CNI_COMMAND") == "DEL" {
			err = plugins.DelNetworkList(context.Background(), list, &runtime)
		} else {
			var result types.Result
			result, err = plugins.AddNetworkList(context.Background(), list, &runtime)
			results = append(results, result)
		}
		if err != nil {
			return err
		}
	}
	if results == nil {
		return nil
	}
	return types.PrintResult(results[0], c.CNIVersion)
}

func (c config) networks(namespace, pod string) ([]json.RawMessage, error) {
	get := func(kind, name, path string) ([]byte, error) {
		return exec.Command("kubectl", "--kubeconfig", c.Kubeconfig, "get", "--ignore-not-found", "-n", namespace, kind, name, "-o", "jsonpath="+path).Output()
	}
	name, err := get("pod", pod, `{.metadata.annotations.k8s\.v1\.cni\.cncf\.io/networks}`)
	if err != nil || len(name) == 0 {
		return c.Delegates, err
	}
	other, err := get("network-attachment-definitions", string(name), "{.spec.config}")
	return append(c.Delegates, other), err
}
