package cni

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
)

// Any call is either understood, or refused with one well-formed error.
func FuzzRead(f *testing.F) {
	for _, command := range []string{Add, Del, GC, "not found"} {
		f.Add(command, "K8S_POD_NAME=a;b", []byte(`{"cniVersion":"1.1.0","name":"pods","x":[1e999,"\ud800"]}`))
		f.Add(command, "=;", []byte(`{"cniVersion":"no such file or directory","name":"\n"}`))
		f.Add(command, "", []byte(`{"name":7,"cniVersion":[]`))
	}
	f.Fuzz(func(t *testing.T, command, args string, config []byte) {
		env := Env{"CNI_COMMAND=" + command, "CNI_ARGS=" + args, "CNI_CONTAINERID=a", "CNI_IFNAME=eth0", "CNI_NETNS=/a", "CNI_PATH=/b"}
		r, err := Read(env, bytes.NewReader(config))
		if err == nil {
			if r.Config == nil {
				return // VERSION, or no command
			}
			again, err := ParseObject(r.Config.JSON())
			if err != nil || !bytes.Equal(again.JSON(), r.Config.JSON()) {
				t.Fatalf("%s does not survive being passed on: %v", r.Config.JSON(), err)
			}
			return
		}
		var out bytes.Buffer
		var said types.Error
		if Reply(r, &out, nil, err) != 1 || json.Unmarshal(out.Bytes(), &said) != nil || said.Code == 0 || said.Code > 7 || said.Msg == "" {
			t.Fatalf("%v was answered with %s", err, &out)
		}
		if command == Del && (&Request{}).ReadsAsDone(&said) {
			t.Fatalf("containerd would not retry after %s", &out)
		}
	})
}

func FuzzParsePod(f *testing.F) {
	f.Add("shop", "web-0", "IgnoreUnknown=1")
	f.Add("a=b", "\n", ";=;K8S_POD_NAME;K8S_POD_NAMESPACE=old")
	f.Fuzz(func(t *testing.T, namespace, name, before string) {
		got := ParsePod(fmt.Sprintf("%s;K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%s;K8S_POD_UID=1", before, namespace, name))
		if strings.Contains(got.Namespace+got.Name, ";") || (!strings.Contains(namespace+name, ";") && got != Pod{namespace, name, "1"}) {
			t.Fatalf("got %q", got)
		}
	})
}
