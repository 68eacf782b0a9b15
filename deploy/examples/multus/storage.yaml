# A secondary network that runs through Sluice. A pod asks for it with the
# annotation "k8s.v1.cni.cncf.io/networks: storage".
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: storage
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "storage",
      "plugins": [{
        "type": "sluice",
        "capabilities": {"ips": true},
        "delegates": [{
          "type": "bridge",
          "bridge": "br-storage",
          "capabilities": {"ips": true},
          "ipam": {"type": "host-local", "subnet": "10.200.0.0/24"}
        }]
      }]
    }
