# Both of the images that critest's networking tests run: a few commands, and a web server.
FROM scratch
COPY busybox /bin/top
COPY busybox /bin/cat
COPY busybox /bin/hostname
COPY busybox /bin/httpd
COPY busybox /www/index.html
ENV PATH=/bin
ENTRYPOINT ["httpd", "-f", "-h", "/www"]
