# The scripted delegate that the meta-plugin's tests wrap.
.PHONY: puppet
tools: puppet
puppet:
	$(GOBUILD) -o bin/tools/ ./test/internal/puppet
