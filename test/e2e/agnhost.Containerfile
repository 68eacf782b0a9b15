FROM scratch
COPY agnhost /
