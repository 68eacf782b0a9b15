#!/usr/bin/env bash
# Writes the manifests of the kustomize folders from the chart. With --check it writes nothing, and fails if one is stale.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/conda.sh helm
PATH=$PATH:$PWD/bin/conda/bin
check=${1:-} status=0

# keep FILE TEXT
keep() {
	if [ "$check" != --check ]; then
		echo "$2" >"$1"
	elif ! diff -u "$1" - <<<"$2"; then
		echo "$1 is not what the chart makes: run make overlays." >&2
		status=1
	fi
}

# render FOLDER VALUES TEMPLATE...
render() {
	local file=deploy/$1/manifests.yaml values=$2 text template only=()
	for template in "${@:3}"; do
		only+=(--show-only "templates/$template.yaml")
	done
	# Kustomize makes the ConfigMap, and adds a hash of its own to the name.
	text=$(helm template sluice deploy/helm/sluice --namespace kube-system --set "$values" "${only[@]}" |
		sed -E '/^# Source: /d; /^$/d; s/\{name: sluice-[0-9a-f]{10}\}/{name: sluice}/')
	keep "$file" '# Made from the chart by "make overlays". Do not edit.'$'\n'"$text"
}

render overlays/wrap mode=wrap rbac daemonset
render overlays/ovs mode=ovs rbac daemonset
render overlays/switch mode=ovs switch
render monitoring podMonitor.enabled=true monitoring
keep deploy/monitoring/dashboard.json "$(<deploy/helm/sluice/files/dashboard.json)" # kustomize reads no file outside its folder
exit $status
