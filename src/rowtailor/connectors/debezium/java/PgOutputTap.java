package rowtailor;

import io.debezium.connector.postgresql.TypeRegistry;
import io.debezium.connector.postgresql.connection.Lsn;
import io.debezium.connector.postgresql.connection.MessageDecoder;
import io.debezium.connector.postgresql.connection.PostgresReplicationConnection;
import io.debezium.connector.postgresql.connection.ReplicationConnection;
import io.debezium.connector.postgresql.connection.ReplicationStream.ReplicationMessageProcessor;
import io.debezium.connector.postgresql.connection.WalPositionLocator;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.postgresql.replication.fluent.logical.ChainedLogicalStreamBuilder;

/**
 * Copies pgoutput's messages before Debezium decodes them, for tap.py. It copies the rows of the
 * watched tables only.
 */
public final class PgOutputTap {
    /** The taps of the running engines, by the value of their property rowtailor.tap. */
    public static final Map<String, PgOutputTap> OPEN = new ConcurrentHashMap<>();
    /** The driver has taken off the header of each XLogData message, and Python expects one. */
    private static final byte[] HEADER = Arrays.copyOf(new byte[] {'w'}, 25);
    private static final byte MSGPACK_ARRAY = (byte) 0xdd;
    private static final byte MSGPACK_BYTES = (byte) 0xc6;

    private final List<byte[]> messages = new ArrayList<>();
    private final List<long[]> partitions = new ArrayList<>();
    private Set<Integer> watched = Set.of();
    private long commitLsn;
    /** The table that the last message described, or 0. */
    private int described;

    public synchronized void watch(long[] oids) {
        watched = Arrays.stream(oids).mapToObj(oid -> (int) oid).collect(Collectors.toSet());
    }

    /** The messages since the last call, as a MessagePack array. */
    public synchronized byte[] take() {
        int size = 5 + messages.stream().mapToInt(each -> 5 + HEADER.length + each.length).sum();
        ByteBuffer packed = ByteBuffer.allocate(size).put(MSGPACK_ARRAY).putInt(messages.size());
        for (byte[] each : messages) {
            packed.put(MSGPACK_BYTES).putInt(HEADER.length + each.length).put(HEADER).put(each);
        }
        messages.clear();
        return packed.array();
    }

    /** The partitions first written to since the last call: the table's OID, their own, and an LSN. */
    public synchronized long[][] takePartitions() {
        long[][] taken = partitions.toArray(long[][]::new);
        partitions.clear();
        return taken;
    }

    /** A change to a partition comes under its parent's OID, after descriptions of both. */
    private void notePartition(ByteBuffer message, int start) {
        byte kind = message.get(start);
        if (kind == 'B') {
            commitLsn = message.getLong(start + 1);
        } else if (described != 0 && (kind == 'I' || kind == 'U' || kind == 'D')) {
            int table = message.getInt(start + 1);
            if (table != described) {
                partitions.add(new long[] {Integer.toUnsignedLong(table), Integer.toUnsignedLong(described), commitLsn});
            }
        }
        described = kind == 'R' ? message.getInt(start + 1) : 0;
    }

    private synchronized void copy(ByteBuffer message) {
        int start = message.position();
        notePartition(message, start);
        boolean isWanted = switch (message.get(start)) {
            case 'B', 'C', 'R' -> true;
            case 'I', 'U', 'D' -> watched.contains(message.getInt(start + 1));
            case 'T' -> !watched.isEmpty();
            default -> false;
        };
        if (isWanted) {
            byte[] bytes = new byte[message.remaining()];
            message.get(start, bytes);
            messages.add(bytes);
        }
    }

    /** Debezium picks its decoder from an enum, so the only way in is to replace the field. */
    void attachTo(ReplicationConnection connection) {
        try {
            Field field = PostgresReplicationConnection.class.getDeclaredField("messageDecoder");
            field.setAccessible(true);
            field.set(connection, new TappedDecoder(this, (MessageDecoder) field.get(connection)));
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    private record TappedDecoder(PgOutputTap tap, MessageDecoder decoder) implements MessageDecoder {
        @Override
        public void processMessage(ByteBuffer message, ReplicationMessageProcessor processor, TypeRegistry types)
                throws SQLException, InterruptedException {
            if (message != null) {
                tap.copy(message);
            }
            decoder.processMessage(message, processor, types);
        }

        @Override
        public ChainedLogicalStreamBuilder defaultOptions(ChainedLogicalStreamBuilder builder, Function<Integer, Boolean> hasVersion) {
            return decoder.defaultOptions(builder, hasVersion);
        }

        @Override
        public boolean shouldMessageBeSkipped(ByteBuffer message, Lsn received, Lsn start, WalPositionLocator locator) {
            return decoder.shouldMessageBeSkipped(message, received, start, locator);
        }

        @Override
        public void close() {
            decoder.close();
        }
    }
}
