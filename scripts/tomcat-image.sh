#!/usr/bin/env bash
# Builds the image of a real JVM server from Debian's packages, which are unpacked and not
# installed: Tomcat, with as many copies of its example application as take about 6 s of CPU to start.
set -euo pipefail
cd "$(dirname "$0")/.."
archive=$PWD/bin/e2e/tomcat.tar copies=3
[ "$archive" -nt "$0" ] && exit

if ! command -v apt-get >/dev/null; then
	echo "The Tomcat image is made of Debian's packages: build it on Debian, and copy it to $archive." >&2
	exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
jre=$(apt-cache depends default-jre-headless | grep -om1 'openjdk-[0-9]*-jre-headless')
echo "Unpacking Tomcat and $jre from Debian's packages."
(cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root "$jre" libc6 libgcc-s1 libstdc++6 zlib1g \
	tomcat10 tomcat10-common tomcat10-examples libtomcat10-java libeclipse-jdt-core-java)
for package in "$scratch"/*.deb; do
	dpkg-deb -x "$package" "$root"
done
rm -rf "$root"/usr/share/{doc,man} "$root"/usr/lib/*/gconv
[ -e "$root/lib64" ] || ln -s usr/lib64 "$root/lib64"
java=("$root"/usr/lib/jvm/java-*/bin/java)
ln -s "${java[0]#"$root"}" "$root/java"

mkdir -p "$root"/tomcat/{logs,temp,webapps,work} "$root/tmp"
cp -r "$root/usr/share/tomcat10/etc" "$root/tomcat/conf"
for copy in $(seq "$copies"); do
	cp -rL "$root/usr/share/tomcat10-examples/examples" "$root/tomcat/webapps/app$copy"
	rm "$root/tomcat/webapps/app$copy/META-INF/context.xml" # it admits only localhost
done
scripts/image.sh test/e2e/tomcat.Containerfile "$root" localhost/tomcat:latest "$archive"
