# The releases, oldest first, which the tests upgrade from.
RELEASES = b464b4b b90ff58

.PHONY: released
released: $(RELEASES:%=bin/released/%/sluicectl)

bin/released/%/sluicectl:
	@git cat-file -e $* 2>/dev/null || { echo "The tests build the release $* from git history: use a full clone (git fetch --unshallow)." >&2; exit 1; }
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $* | tar -x -C "$$source" && \
		CGO_ENABLED=0 go build -C "$$source" -trimpath -ldflags '-s -w' -o "$(CURDIR)/$(@D)/" ./plugins/... ./cmd/sluice-agent ./cmd/sluicectl
