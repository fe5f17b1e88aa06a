package rowtailor;

import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import io.debezium.pipeline.EventDispatcher;
import io.debezium.pipeline.source.spi.DataChangeEventListener;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import javax.management.JMException;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.apache.kafka.connect.source.SourceRecord;

/** Runs the engine on a thread of its own, and hands Python each batch as one array of bytes. */
public final class Bridge {
    private static final Map<String, ClassLoader> LOADERS = new ConcurrentHashMap<>();

    private final BlockingQueue<Chunk> chunks = new ArrayBlockingQueue<>(1);
    private final String id = UUID.randomUUID().toString();
    private final List<ChangeEvent<SourceRecord, SourceRecord>> taken = new ArrayList<>();
    private final boolean keepsTaken;
    private final Chain chain;
    private final ChunkWriter writer;
    private final DebeziumEngine<ChangeEvent<SourceRecord, SourceRecord>> engine;
    private final Thread thread;
    private volatile Throwable failure;
    private volatile boolean isClosing;
    private volatile CommitHandle commitHandle;

    /** What it takes to commit an offset: the engine wants a record with it, and any one will do. */
    private record CommitHandle(
            RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer,
            ChangeEvent<SourceRecord, SourceRecord> event) {}

    /** The events are kept only for a connector that needs each one marked as processed. */
    private record Chunk(byte[] bytes, List<ChangeEvent<SourceRecord, SourceRecord>> events) {}

    public Bridge(Properties properties, RecentChanges recent) throws JMException {
        unregisterMetrics(properties.getProperty("topic.prefix"));
        // `verify` may start an engine beside the pipeline's.
        properties.putIfAbsent("custom.metric.tags", "bridge=" + id);
        chain = Chain.takeFrom(properties);
        keepsTaken = properties.containsKey("rowtailor.marks.records");
        BridgeSchemaHistory.OUTBOXES.put(id, new ConcurrentLinkedQueue<>());
        properties.setProperty(BridgeSchemaHistory.OUTBOX, id);
        writer = new ChunkWriter(properties, chain, recent);
        ClassLoader loader = loaderFor(properties.getProperty("rowtailor.jars"));
        engine = DebeziumEngine.create(Connect.class)
                .using(properties)
                .using(loader)
                // run() returns normally on failure. Only this callback hears of it.
                .using((DebeziumEngine.CompletionCallback) (success, message, error) -> failure = error)
                .notifying(this::enqueue)
                .build();
        thread = new Thread(engine, "rowtailor-engine");
        thread.setDaemon(true);
        // Debezium looks its plug-ins up through the loader that its threads inherit.
        thread.setContextClassLoader(loader);
        thread.start();
    }

    /**
     * An engine that is stopped while it starts can leave its metrics registered. The next one of
     * that name would wait for a minute before it reads anything.
     */
    private static void unregisterMetrics(String serverName) throws JMException {
        MBeanServer beans = ManagementFactory.getPlatformMBeanServer();
        for (ObjectName name : beans.queryNames(new ObjectName("debezium.*:*"), null)) {
            if (serverName.equals(name.getKeyProperty("server"))) {
                beans.unregisterMBean(name);
            }
        }
    }

    /** Nothing reads Debezium's metrics, and their summary of each event takes a fifth of the reader's time. */
    static void stopMetrics(ChangeEventSourceCoordinator<?, ?> coordinator) {
        BinlogForwarder.<EventDispatcher<?, ?>>field(coordinator, "eventDispatcher").setEventListener(DataChangeEventListener.NO_OP());
    }

    /** The jars of a connector that is not on the class path come as URLs, one a line. */
    static ClassLoader loaderFor(String jars) {
        ClassLoader own = Bridge.class.getClassLoader();
        return jars == null ? own : LOADERS.computeIfAbsent(jars, lines ->
                new URLClassLoader(lines.lines().map(Bridge::toUrl).toArray(URL[]::new), own));
    }

    /** Makes an object of a class that needs the jars under the property rowtailor.jars. */
    public static Object construct(String name, Properties properties) throws ReflectiveOperationException {
        ClassLoader loader = loaderFor(properties.getProperty("rowtailor.jars"));
        ClassLoader earlier = Thread.currentThread().getContextClassLoader();
        Thread.currentThread().setContextClassLoader(loader);
        try {
            return loader.loadClass(name).getConstructor(Properties.class).newInstance(properties);
        } finally {
            Thread.currentThread().setContextClassLoader(earlier);
        }
    }

    private static URL toUrl(String text) {
        try {
            return URI.create(text).toURL();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void enqueue(
            List<ChangeEvent<SourceRecord, SourceRecord>> events,
            RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
            throws InterruptedException {
        if (events.isEmpty()) {
            return;
        }
        commitHandle = new CommitHandle(committer, events.get(0));
        Chunk chunk;
        try {
            chunk = new Chunk(writer.write(events.stream().map(ChangeEvent::value).toList()), keepsTaken ? events : List.of());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        do {
            // Flushes the offsets that were acknowledged in the meantime. It marks no record as
            // processed.
            committer.markBatchFinished();
        } while (!isClosing && !chunks.offer(chunk, 20, TimeUnit.MILLISECONDS));
    }

    /** The next chunk, or null if none came in time. */
    public byte[] take(long timeoutMs) throws InterruptedException {
        Chunk chunk = chunks.poll(timeoutMs, TimeUnit.MILLISECONDS);
        if (chunk == null) {
            return null;
        }
        taken.addAll(chunk.events());
        return chunk.bytes();
    }

    public void acknowledgeTaken() throws InterruptedException {
        for (ChangeEvent<SourceRecord, SourceRecord> event : taken) {
            commitHandle.committer().markProcessed(event);
        }
        taken.clear();
    }

    /** Why the engine ended by itself, once all that it read before has been taken. */
    public Throwable failure() {
        if (thread.isAlive() || !chunks.isEmpty()) {
            return null;
        }
        return failure != null ? failure : new IllegalStateException("The engine ended.");
    }

    /** Lets the connector tell its database that all up to this offset is delivered. */
    public void acknowledge(String name, long position) throws InterruptedException {
        CommitHandle latest = commitHandle;
        if (latest != null) {
            DebeziumEngine.Offsets offsets = latest.committer().buildOffsets();
            offsets.set(name, position);
            latest.committer().markProcessed(latest.event(), offsets);
        }
    }

    private void stopEngine() {
        try {
            while (thread.isAlive()) {
                try {
                    engine.close();
                } catch (IOException | IllegalStateException stillStartingOrAlreadyStopping) {
                    // Tried again below.
                }
                thread.join(50);
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    /** Whether the engine stopped in time. */
    public boolean close(long timeoutMs) throws InterruptedException {
        isClosing = true;
        // Closing blocks for as long as the connector waits for a server that is silent.
        Thread closer = new Thread(this::stopEngine, "rowtailor-closer");
        closer.setDaemon(true);
        closer.start();
        closer.join(timeoutMs);
        if (chain != null && !thread.isAlive()) {
            chain.close();
        }
        BridgeSchemaHistory.OUTBOXES.remove(id);
        return !thread.isAlive();
    }
}
