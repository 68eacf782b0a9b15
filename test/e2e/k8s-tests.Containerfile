FROM scratch
COPY . /
ENV PATH=/usr/sbin:/usr/bin:/
ENTRYPOINT ["/agnhost"]
CMD ["pause"]
