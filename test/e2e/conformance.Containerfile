# The image that network-policy-api's conformance suite runs.
FROM scratch
COPY agnhost /bin/agnhost
COPY bash-static /bin/bash
COPY rawsctp /agnhost
ENTRYPOINT ["/agnhost"]
CMD ["pause"]
