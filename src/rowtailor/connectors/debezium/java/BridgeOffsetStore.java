package rowtailor;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import org.apache.kafka.connect.runtime.WorkerConfig;
import org.apache.kafka.connect.storage.OffsetBackingStore;
import org.apache.kafka.connect.util.Callback;

/**
 * Starts the engine at the given offsets, and keeps later ones in memory. The durable copy is
 * Rowtailor's own, since the engine only logs a flush that fails.
 *
 * <p>The property rowtailor.offset holds the offset of a connector that has one partition, and
 * rowtailor.offsets holds pairs of partition and offset.
 */
public final class BridgeOffsetStore implements OffsetBackingStore {
    private final JsonMapper mapper = new JsonMapper();
    private final Map<JsonNode, ByteBuffer> byPartition = new ConcurrentHashMap<>();
    private ByteBuffer only;

    @Override
    public void configure(WorkerConfig config) {
        String given = config.originalsStrings().get("rowtailor.offset");
        only = given == null ? null : toBytes(given);
        for (JsonNode pair : parse(toBytes(config.originalsStrings().getOrDefault("rowtailor.offsets", "[]")))) {
            byPartition.put(pair.get(0), toBytes(pair.get(1).toString()));
        }
    }

    private static ByteBuffer toBytes(String text) {
        return ByteBuffer.wrap(text.getBytes(StandardCharsets.UTF_8));
    }

    private JsonNode parse(ByteBuffer json) {
        try {
            return mapper.readTree(json.array());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** A key is the connector's name and the partition. */
    private JsonNode partitionIn(ByteBuffer key) {
        JsonNode node = parse(key);
        return (node.isArray() ? node : node.get("payload")).get(1);
    }

    @Override
    public Future<Map<ByteBuffer, ByteBuffer>> get(Collection<ByteBuffer> keys) {
        Map<ByteBuffer, ByteBuffer> offsets = new HashMap<>();
        keys.forEach(key -> offsets.put(key, byPartition.getOrDefault(partitionIn(key), only)));
        return CompletableFuture.completedFuture(offsets);
    }

    @Override
    public Future<Void> set(Map<ByteBuffer, ByteBuffer> offsets, Callback<Void> callback) {
        offsets.forEach((key, offset) -> byPartition.compute(partitionIn(key), (partition, earlier) -> offset));
        callback.onCompletion(null, null);
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public Set<Map<String, Object>> connectorPartitions(String connector) {
        return Set.of();
    }

    @Override
    public void start() {}

    @Override
    public void stop() {}
}
