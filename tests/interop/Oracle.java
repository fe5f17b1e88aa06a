import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileInputStream;
import java.util.Properties;
import java.util.stream.Collectors;

/** Runs Debezium's own engine on each application.properties, as Debezium Server would. */
public class Oracle {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties server = new Properties();
            server.load(new FileInputStream(file));
            Properties engine = new Properties();
            server.forEach((name, text) -> engine.put(
                    name.toString()
                            .replaceFirst("^debezium\\.format\\.(key|value)\\.", "$1.converter.")
                            .replaceFirst("^debezium\\.(source\\.)?", ""),
                    text.toString().replace("${PASSWORD}", System.getenv("PASSWORD"))));
            engine.put("name", file);
            engine.put("header.converter.schemas.enable", "false");
            engine.put("offset.storage.file.filename", file + ".offsets");
            new Thread(DebeziumEngine.create(Json.class, Json.class, Json.class)
                            .using(engine)
                            .using((isSuccess, message, error) -> {
                                new IllegalStateException(message, error).printStackTrace();
                                Runtime.getRuntime().halt(1);
                            })
                            .notifying((batch, committer) -> batch.forEach(event -> System.out.println(
                                    "{\"destination\":\"%s\",\"key\":%s,\"value\":%s,\"headers\":{%s}}"
                                            .formatted(event.destination(), event.key(), event.value(), headersOf(event)))))
                            .build())
                    .start();
        }
    }

    private static String headersOf(ChangeEvent<String, String> event) {
        return event.headers().stream()
                .map(header -> "\"%s\":%s".formatted(header.getKey(), header.getValue()))
                .collect(Collectors.joining(","));
    }
}
