package rowtailor;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.github.shyiko.mysql.binlog.BinaryLogClient;
import com.github.shyiko.mysql.binlog.event.Event;
import com.github.shyiko.mysql.binlog.event.EventHeaderV4;
import com.github.shyiko.mysql.binlog.event.EventType;
import com.github.shyiko.mysql.binlog.event.FormatDescriptionEventData;
import com.github.shyiko.mysql.binlog.event.GtidEventData;
import com.github.shyiko.mysql.binlog.event.GtidTaggedEventData;
import com.github.shyiko.mysql.binlog.event.RotateEventData;
import com.github.shyiko.mysql.binlog.event.deserialization.EventDeserializer;
import com.github.shyiko.mysql.binlog.io.ByteArrayInputStream;
import io.debezium.config.Configuration;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import java.io.EOFException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;

/**
 * Stands between the binary log and Debezium. It keeps the position, marks the end of each
 * transaction, and holds the rows of an XA transaction back until that is committed.
 *
 * <p>Debezium's own use of GTIDs is off, since it skips purged transactions where it may resume.
 */
public final class BinlogReader extends BinaryLogClient.AbstractLifecycleListener {
    /**
     * As binlog.py stores it. Created is when its file was begun, and since is the place before the
     * oldest XA transaction that is prepared and undecided.
     */
    @JsonInclude(JsonInclude.Include.NON_NULL)
    public record Offset(String file, long pos, Long created, String gtids, Offset since) {}

    /** Reading begins at start, and all before resume is delivered already. On another server, only their GTIDs count. */
    public record Settings(Offset start, Offset resume, boolean isByGtids, boolean isMariaDb, List<BinlogGaps.Cascade> cascades) {}

    private record Prepared(Offset before, List<RawEvent> events) {}

    private static final long ALIVE_EVERY_MS = 1000;
    private static final int STANDALONE = 1, PREPARED_XA = 64;

    private final Settings settings;
    private final ChangeEventSourceCoordinator<?, ?> coordinator;
    private final Map<String, Prepared> prepared = new LinkedHashMap<>();
    private BinlogForwarder forwarder;
    private String file;
    private long fileNumber, position, markedPoint = -1, markedAtMs;
    private Long created;
    private int checksumLength;
    private Gtids gtids;
    private final Gtids resumeGtids;
    private final long resumePoint;
    private boolean hasResumed;
    private Offset marked;
    // The transaction that is being read.
    private boolean isOpen, hasBody, isDelivered;
    private Offset before;
    private Prepared xa;
    private String xid;

    /** Starts a connector's task, and takes over its client before that connects. */
    public static <C extends ChangeEventSourceCoordinator<?, ?>> C attach(Configuration config, Supplier<C> start) {
        // The coordinator's thread first recovers the schema history, which waits for this lock.
        synchronized (BridgeSchemaHistory.outboxOf(config)) {
            C coordinator = start.get();
            try {
                Settings settings = new JsonMapper().readValue(config.getString("rowtailor.binlog"), Settings.class);
                BinaryLogClient client = BinlogForwarder.field(BinlogForwarder.field(coordinator, "changeEventSourceFactory"), "binaryLogClient");
                client.registerLifecycleListener(new BinlogReader(settings, coordinator));
                if (settings.isByGtids() && !settings.start().gtids().isEmpty()) {
                    client.setGtidSet(settings.start().gtids());
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return coordinator;
        }
    }

    private BinlogReader(Settings settings, ChangeEventSourceCoordinator<?, ?> coordinator) {
        this.settings = settings;
        this.coordinator = coordinator;
        before = settings.start();
        resumePoint = numberOf(settings.resume().file()) << 40 | settings.resume().pos();
        gtids = settings.start().gtids() == null ? null : new Gtids(settings.start().gtids(), settings.isMariaDb());
        resumeGtids = settings.isByGtids() ? new Gtids(settings.resume().gtids(), settings.isMariaDb()) : null;
    }

    @Override
    public void onConnect(BinaryLogClient client) {
        forwarder = new BinlogForwarder(coordinator, client, settings);
        List.copyOf(client.getEventListeners()).forEach(client::unregisterEventListener);
        client.registerEventListener(event -> onEvent(((RawEvent) event.getData()).bytes()));
        EventHeaderV4 unread = new EventHeaderV4();
        unread.setEventType(EventType.IGNORABLE);
        client.setEventDeserializer(new EventDeserializer() {
            @Override
            public Event nextEvent(ByteArrayInputStream stream) throws IOException {
                byte[] bytes = RawEvent.read(stream, 0);
                return bytes == null ? null : new Event(unread, new RawEvent(bytes, 0));
            }
        });
    }

    @Override
    public void onDisconnect(BinaryLogClient client) {
        fail(new EOFException("The server has closed the binary log"));
    }

    private void fail(Throwable error) {
        if (coordinator.getErrorHandler().getProducerThrowable() == null) {
            coordinator.getErrorHandler().setProducerThrowable(error);
        }
    }

    /** The client only logs what a listener throws. After any failure, no later position may be marked. */
    private void onEvent(byte[] bytes) {
        try {
            if (coordinator.getErrorHandler().getProducerThrowable() == null) {
                read(new RawEvent(bytes, checksumLength));
            }
        } catch (Throwable error) {
            fail(error);
        }
    }

    private void read(RawEvent event) throws Exception {
        int type = event.type();
        if (type == RawEvent.ROTATE || type == RawEvent.FORMAT_DESCRIPTION) {
            changeFile(event);
            return;
        }
        long start = position;
        if (advanceTo(event.nextPosition())) {
            start = type == RawEvent.HEARTBEAT ? position : position - event.bytes().length;
        }
        // A position of release 0.1.0 may lie between a transaction's GTID and its BEGIN.
        if (!hasResumed && (resumeGtids == null || !isOpen) && hasReachedResume(start)) {
            hasResumed = true;
            isDelivered = false;
        }
        forwarder.moveTo(start);
        switch (type) {
            case RawEvent.GTID, RawEvent.ANONYMOUS_GTID, RawEvent.GTID_TAGGED, RawEvent.MARIADB_GTID -> open(event, start);
            case RawEvent.TRANSACTION_PAYLOAD -> event.forEachInPayload(this::readInTransaction);
            case RawEvent.HEARTBEAT -> mark(position);
            default -> readInTransaction(event.inflated());
        }
        if ((isOpen || !hasResumed) && System.currentTimeMillis() - markedAtMs > ALIVE_EVERY_MS) {
            markedAtMs = System.currentTimeMillis();
            forwarder.showLife();
        }
    }

    private void changeFile(RawEvent raw) throws Exception {
        Event event = forwarder.parse(raw);
        if (event.getData() instanceof RotateEventData rotate) {
            file = rotate.getBinlogFilename();
            fileNumber = numberOf(file);
            position = rotate.getBinlogPosition();
            created = null;
        } else {
            checksumLength = event.<FormatDescriptionEventData>getData().getChecksumType().getLength();
            created = raw.seconds();
            advanceTo(raw.nextPosition());
            Offset start = settings.start();
            if (start.created() != null && file.equals(start.file()) && !start.created().equals(created)) {
                throw new EOFException("The server's binary log has been replaced since it was checked");
            }
        }
        forwarder.send(event);
    }

    /** A position has 32 bits in the log, although one large transaction can make a file longer. */
    private boolean advanceTo(long next) {
        long low = position & 0xFFFFFFFFL;
        boolean hasWrapped = next != 0 && low - next > Integer.MAX_VALUE;
        if (next > low || hasWrapped) {
            position += next - low + (hasWrapped ? 1L << 32 : 0);
            return true;
        }
        return false;
    }

    private void open(RawEvent event, long start) throws Exception {
        isOpen = false;
        if (pointOf(start) != markedPoint) {
            mark(start);
        }
        Event parsed = event.type() == RawEvent.ANONYMOUS_GTID ? null : forwarder.parse(event);
        String gtid = parsed == null ? null : gtidOf(event, parsed);
        int flags = event.type() == RawEvent.MARIADB_GTID ? (int) event.number(RawEvent.HEADER + 12, 1) : STANDALONE;
        before = pointOf(start) == markedPoint && marked.since() == null ? marked : offsetAt(start, null);
        xa = (flags & PREPARED_XA) != 0 ? new Prepared(before, new ArrayList<>()) : null;
        isDelivered = !hasResumed && (resumeGtids == null || gtid != null && gtids.leadsTo(gtid, resumeGtids));
        if (gtid == null && hasResumed) {
            gtids = null;
        } else if (gtid != null && gtids != null && !gtids.add(gtid) && !settings.isMariaDb()) {
            // After a failover, a position may lie before transactions that the former server has sent.
            isDelivered = true;
        }
        isOpen = true;
        hasBody = (flags & STANDALONE) == 0;
        forwarder.open(parsed, gtid);
    }

    private static String gtidOf(RawEvent raw, Event event) {
        if (event.getData() instanceof GtidEventData plain) {
            return plain.getMySqlGtid().toString();
        }
        if (event.getData() instanceof GtidTaggedEventData tagged) {
            return tagged.getMySqlGtid().toString();
        }
        return raw.number(RawEvent.HEADER + 8, 4) + "-" + raw.serverId() + "-" + raw.number(RawEvent.HEADER, 8);
    }

    private void readInTransaction(RawEvent event) throws Exception {
        switch (event.type()) {
            case RawEvent.QUERY, RawEvent.EXECUTE_LOAD_QUERY -> readStatement(event);
            case RawEvent.XID -> close();
            case RawEvent.INCIDENT -> {
                isDelivered |= !hasResumed;
                pass(event);
                close();
            }
            case RawEvent.XA_PREPARE -> {
                if (event.number(RawEvent.HEADER, 1) == 0) {
                    prepared.put(xid, xa);
                } else {
                    commit(xa);
                }
                close();
            }
            default -> pass(event);
        }
    }

    private void readStatement(RawEvent event) throws Exception {
        byte[] bytes = event.query().text();
        String text = new String(bytes, 0, Math.min(bytes.length, 400), StandardCharsets.ISO_8859_1);
        if (text.equals("BEGIN") || text.startsWith("XA START ")) {
            xa = text.equals("BEGIN") ? null : new Prepared(before, new ArrayList<>());
            isOpen = hasBody = true;
            forwarder.noteSession(event);
        } else if (text.startsWith("XA END ")) {
            xid = text.substring("XA END ".length());
        } else if (text.startsWith("XA COMMIT ")) {
            commit(prepared.remove(text.substring("XA COMMIT ".length())));
            close();
        } else if (text.startsWith("XA ROLLBACK ")) {
            prepared.remove(text.substring("XA ROLLBACK ".length()));
            close();
        } else {
            pass(event);
            if (!hasBody || text.equals("COMMIT") || text.equals("ROLLBACK")) {
                close();
            }
        }
    }

    private void pass(RawEvent event) throws Exception {
        if (xa != null) {
            xa.events().add(event);
        } else if (!isDelivered) {
            forwarder.forward(event);
        }
    }

    private void commit(Prepared transaction) throws Exception {
        if (!isDelivered && transaction == null) {
            forwarder.gaps.missAll(BinlogGaps.EARLIER_XA);
        }
        for (RawEvent event : isDelivered || transaction == null ? List.<RawEvent>of() : transaction.events()) {
            forwarder.forward(event);
        }
    }

    private void close() throws Exception {
        forwarder.close();
        isOpen = hasBody = isDelivered = false;
        xa = null;
        hasResumed = hasResumed || hasReachedResume(position);
        mark(position);
    }

    private void mark(long at) throws InterruptedException {
        if (hasResumed && !isOpen && created != null) {
            Offset since = prepared.isEmpty() ? null : prepared.values().iterator().next().before();
            marked = offsetAt(at, since);
            markedPoint = pointOf(at);
            markedAtMs = System.currentTimeMillis();
            forwarder.mark(markedPoint, marked);
        }
    }

    private Offset offsetAt(long at, Offset since) {
        return new Offset(file, at, created, gtids == null ? null : gtids.toString(), since);
    }

    private boolean hasReachedResume(long at) {
        return resumeGtids != null ? gtids.hasReached(resumeGtids) : pointOf(at) >= resumePoint;
    }

    private long pointOf(long at) {
        return fileNumber << 40 | at;
    }

    private static long numberOf(String file) {
        return Long.parseLong(file.substring(file.lastIndexOf('.') + 1));
    }
}
