# The real Kafka broker. Maven Central has its jars; Debian and conda-forge have none.
kafka_version=4.1.0
if [ ! -f "$TOOLS/kafka/kafka_2.13-$kafka_version.jar" ]; then
    command -v java >/dev/null && command -v mvn >/dev/null || debian default-jre-headless maven
    draft=$(mktemp -d "$TOOLS/kafka.XXXXXX")
    cat >"$draft/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>broker</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$kafka_version</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
POM
    mvn --batch-mode --quiet --file "$draft/pom.xml" -DoutputDirectory="$draft" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
    rm -rf "$TOOLS/kafka"
    chmod 755 "$draft"
    mv "$draft" "$TOOLS/kafka"
fi
