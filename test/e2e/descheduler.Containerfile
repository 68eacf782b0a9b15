FROM scratch
COPY descheduler /bin/
USER 1000
