# The context is what scripts/tomcat-image.sh unpacks.
FROM scratch
COPY . /
ENTRYPOINT ["/java", "-Xmx256m", "-Dcatalina.home=/usr/share/tomcat10", "-Dcatalina.base=/tomcat", \
  "-cp", "/usr/share/tomcat10/bin/bootstrap.jar:/usr/share/tomcat10/bin/tomcat-juli.jar", "org.apache.catalina.startup.Bootstrap", "start"]
