package rowtailor;

import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.Configurable;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.transforms.Transformation;
import org.apache.kafka.connect.transforms.predicates.Predicate;

/**
 * A spec's Java steps. The engine's own chain would also be given the records that mark the ends of
 * transactions and snapshots, and could drop them.
 */
public final class Chain {
    /** Its message names a step and holds no row value or secret. Its cause may hold either. */
    public static final class Failure extends RuntimeException {
        Failure(String message, Throwable cause) {
            super(message, cause);
        }
    }

    public record Plugin(String name, Map<String, String> options) {}

    /**
     * One step, as properties.py writes it. Operations are the op codes that it applies to, such as
     * "cu", by table.
     */
    public record StepConfig(
            String title, List<String> jars, Plugin transform, Plugin predicate, boolean negate,
            boolean hasSecrets, Map<String, String> operations) {}

    private record Step(StepConfig config, Transformation<SourceRecord> transform, Predicate<SourceRecord> predicate) {}

    private final List<Step> steps = new ArrayList<>();
    private final Set<String> tables = new HashSet<>();

    /** Null if there are no steps. They are taken out, since they may hold secrets and Debezium logs its properties. */
    static Chain takeFrom(Properties properties) {
        String json = (String) properties.remove("rowtailor.chain");
        return json == null ? null : new Chain(json);
    }

    private Chain(String json) {
        try {
            for (StepConfig config : new JsonMapper().readValue(json, StepConfig[].class)) {
                steps.add(load(config));
                tables.addAll(config.operations().keySet());
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    boolean appliesTo(String table) {
        return tables.contains(table);
    }

    /** What the record becomes, or null if it is dropped. */
    SourceRecord apply(SourceRecord record, String table, String op) {
        for (Step step : steps) {
            if (record != null && step.config().operations().getOrDefault(table, "").contains(op)) {
                try {
                    if (step.predicate() == null || step.predicate().test(record) != step.config().negate()) {
                        record = step.transform().apply(record);
                    }
                } catch (RuntimeException | LinkageError error) {
                    Object lsn = record.sourceOffset().get("lsn");
                    String cause = rootOf(error).getClass().getName();
                    throw new Failure(
                            "%s at LSN %s: %s threw %s".formatted(table, lsn, step.config().title(), cause), error);
                }
            }
        }
        return record;
    }

    void close() {
        for (Step step : steps) {
            step.transform().close();
            if (step.predicate() != null) {
                step.predicate().close();
            }
        }
    }

    private static Step load(StepConfig config) throws IOException {
        List<URL> jars = new ArrayList<>();
        for (String jar : config.jars()) {
            jars.add(Path.of(jar).toUri().toURL());
        }
        ClassLoader loader = new URLClassLoader(jars.toArray(URL[]::new), Chain.class.getClassLoader());
        Thread thread = Thread.currentThread();
        ClassLoader earlier = thread.getContextClassLoader();
        // Script engines are looked up through the thread's loader.
        thread.setContextClassLoader(loader);
        try {
            Transformation<SourceRecord> transform = create(config.transform(), loader);
            Predicate<SourceRecord> predicate = config.predicate() == null ? null : create(config.predicate(), loader);
            return new Step(config, transform, predicate);
        } catch (ReflectiveOperationException | RuntimeException | LinkageError error) {
            Throwable root = rootOf(error);
            String cause = config.hasSecrets() ? root.getClass().getName() : root.toString().strip();
            throw new Failure("%s cannot be set up: %s".formatted(config.title(), cause), error);
        } finally {
            thread.setContextClassLoader(earlier);
        }
    }

    @SuppressWarnings("unchecked")
    private static <T extends Configurable> T create(Plugin plugin, ClassLoader loader)
            throws ReflectiveOperationException {
        Class<? extends Configurable> type = Class.forName(plugin.name(), false, loader).asSubclass(Configurable.class);
        Configurable instance = type.getConstructor().newInstance();
        instance.configure(plugin.options());
        return (T) instance;
    }

    private static Throwable rootOf(Throwable error) {
        return error.getCause() == null ? error : rootOf(error.getCause());
    }
}
