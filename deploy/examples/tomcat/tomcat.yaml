# A real JVM server with ordinary probes, for "sluicectl density --file". Each replica needs about
# 6 s of CPU before it serves, and is killed if it has not after 30 s. "make tomcats" builds the image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tomcat
spec:
  replicas: 16
  selector:
    matchLabels: {app: tomcat}
  template:
    metadata:
      labels: {app: tomcat}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: tomcat
          image: localhost/tomcat:latest
          imagePullPolicy: Never
          resources:
            requests: {cpu: 100m, memory: 300Mi}
          readinessProbe:
            httpGet: {path: /app1/, port: 8080}
            periodSeconds: 1
          livenessProbe:
            httpGet: {path: /app1/, port: 8080}
            initialDelaySeconds: 20
            periodSeconds: 5
            failureThreshold: 3
