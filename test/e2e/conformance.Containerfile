# The image that network-policy-api's conformance suite runs.
FROM scratch
COPY agnhost /
COPY bash-static /bin/bash
COPY without-sctp.sh /
ENV BASH_ENV=/without-sctp.sh
ENTRYPOINT ["/agnhost"]
CMD ["pause"]
