package rowtailor;

import com.github.luben.zstd.ZstdInputStream;
import com.github.shyiko.mysql.binlog.event.EventData;
import java.io.BufferedInputStream;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.zip.InflaterInputStream;

/**
 * One event of the binary log, not yet parsed. Most events of a busy server are about other tables,
 * and never need to be. The layouts are those of libbinlogevents, and of log_event.h in MariaDB.
 */
record RawEvent(byte[] bytes, int checksumLength) implements EventData {
    static final int QUERY = 2, ROTATE = 4, FORMAT_DESCRIPTION = 15, XID = 16, EXECUTE_LOAD_QUERY = 18, TABLE_MAP = 19,
            WRITE_ROWS_V1 = 23, UPDATE_ROWS_V1 = 24, DELETE_ROWS_V1 = 25, INCIDENT = 26, HEARTBEAT = 27, ROWS_QUERY = 29,
            WRITE_ROWS = 30, UPDATE_ROWS = 31, DELETE_ROWS = 32, GTID = 33, ANONYMOUS_GTID = 34, XA_PREPARE = 38,
            PARTIAL_UPDATE_ROWS = 39, TRANSACTION_PAYLOAD = 40, GTID_TAGGED = 42, ANNOTATE_ROWS = 160, MARIADB_GTID = 162;
    static final int HEADER = 19;
    private static final int FIRST_COMPRESSED = 165;
    /** What MariaDB's compressed events, from the type above on, are once inflated. */
    private static final int[] INFLATED = {QUERY, WRITE_ROWS_V1, UPDATE_ROWS_V1, DELETE_ROWS_V1, WRITE_ROWS, UPDATE_ROWS, DELETE_ROWS};
    private static final int TYPE_AT = 4, LENGTH_AT = 9;
    private static final int LOAD_FIELDS = 13;

    /** A statement as its session sent it. The collation is that of its text. */
    record Query(String database, byte[] text, int collation, boolean hasAnsiQuotes) {}

    record TableMap(String database, String table, int columns, boolean endsWithBigint) {}

    interface Handler {
        void accept(RawEvent event) throws Exception;
    }

    /** Null at the end of the stream. An event that came without a checksum gets room for one. */
    static byte[] read(InputStream stream, int padding) throws IOException {
        byte[] header = stream.readNBytes(HEADER);
        if (header.length == 0) {
            return null;
        }
        int length = header.length < HEADER ? HEADER : littleEndian(header).getInt(LENGTH_AT);
        byte[] bytes = Arrays.copyOf(header, length + padding);
        if (header.length + stream.readNBytes(bytes, HEADER, length - HEADER) < length) {
            throw new EOFException("The binary log broke off inside an event");
        }
        littleEndian(bytes).putInt(LENGTH_AT, bytes.length);
        return bytes;
    }

    private static ByteBuffer littleEndian(byte[] bytes) {
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }

    long number(int at, int length) {
        long value = 0;
        for (int index = length - 1; index >= 0; index--) {
            value = value << 8 | bytes[at + index] & 0xFF;
        }
        return value;
    }

    int type() {
        return bytes[TYPE_AT] & 0xFF;
    }

    long serverId() {
        return number(5, 4);
    }

    long seconds() {
        return number(0, 4);
    }

    /** The low 32 bits of the position after it, or 0 if the server made it up. */
    long nextPosition() {
        return number(13, 4);
    }

    long tableId() {
        return number(HEADER, 6);
    }

    boolean isUpdate() {
        return type() == UPDATE_ROWS || type() == UPDATE_ROWS_V1 || type() == PARTIAL_UPDATE_ROWS;
    }

    boolean isDelete() {
        return type() == DELETE_ROWS || type() == DELETE_ROWS_V1;
    }

    /** False if the session that wrote these rows has left columns or parts of JSON values out. */
    boolean hasWholeRows() {
        int at = columnCountAt(type());
        int columns = (int) packed(at);
        at += packedLength(at);
        for (int image = 0; image < (isUpdate() ? 2 : 1); image++, at += (columns + 7) / 8) {
            for (int column = 0; column < columns; column++) {
                if ((bytes[at + column / 8] >> column % 8 & 1) == 0) {
                    return false;
                }
            }
        }
        return type() != PARTIAL_UPDATE_ROWS;
    }

    private int columnCountAt(int type) {
        return HEADER + 8 + (type >= WRITE_ROWS ? (int) number(HEADER + 8, 2) : 0);
    }

    private long packed(int at) {
        return packedLength(at) == 1 ? number(at, 1) : number(at + 1, packedLength(at) - 1);
    }

    private int packedLength(int at) {
        return switch (bytes[at] & 0xFF) {
            case 252 -> 3;
            case 253 -> 4;
            case 254 -> 9;
            default -> 1;
        };
    }

    TableMap tableMap() {
        int databaseAt = HEADER + 8;
        int tableAt = databaseAt + packedLength(databaseAt) + (int) packed(databaseAt) + 1;
        int countAt = tableAt + packedLength(tableAt) + (int) packed(tableAt) + 1;
        int columns = (int) packed(countAt);
        return new TableMap(name(databaseAt), name(tableAt), columns, bytes[countAt + packedLength(countAt) + columns - 1] == 8);
    }

    private String name(int at) {
        return new String(bytes, at + packedLength(at), (int) packed(at), StandardCharsets.UTF_8);
    }

    Query query() {
        int at = variablesAt(), end = at + (int) number(HEADER + 11, 2), collation = 0;
        boolean hasAnsiQuotes = false;
        // The session's variables that matter here come first, each after a byte that names it.
        while (at < end && collation == 0) {
            int code = bytes[at++];
            hasAnsiQuotes |= code == 1 && (bytes[at] & 4) != 0;
            collation = code == 4 ? (int) number(at, 2) : 0;
            at += switch (code) {
                case 0, 3 -> 4;
                case 1 -> 8;
                case 6 -> 1 + (bytes[at] & 0xFF);
                default -> end;
            };
        }
        String database = new String(bytes, end, bytes[HEADER + 8] & 0xFF, StandardCharsets.UTF_8);
        return new Query(database, Arrays.copyOfRange(bytes, textAt(), bytes.length - checksumLength), collation, hasAnsiQuotes);
    }

    private int variablesAt() {
        return HEADER + 13 + (type() == EXECUTE_LOAD_QUERY ? LOAD_FIELDS : 0);
    }

    private int textAt() {
        return variablesAt() + (int) number(HEADER + 11, 2) + (bytes[HEADER + 8] & 0xFF) + 1;
    }

    /** Debezium would pass over what MariaDB writes under log_bin_compress. Any other event stays as it is. */
    RawEvent inflated() throws IOException {
        if (type() < FIRST_COMPRESSED || type() >= FIRST_COMPRESSED + INFLATED.length) {
            return this;
        }
        int type = INFLATED[type() - FIRST_COMPRESSED];
        int at = type == QUERY ? textAt() : columnCountAt(type);
        if (type != QUERY) {
            at += packedLength(at) + ((int) packed(at) + 7) / 8 * (type == UPDATE_ROWS || type == UPDATE_ROWS_V1 ? 2 : 1);
        }
        ByteArrayOutputStream whole = new ByteArrayOutputStream();
        whole.write(bytes, 0, at);
        int zlibAt = at + 1 + (bytes[at] & 7);
        try (InputStream rest = new InflaterInputStream(new ByteArrayInputStream(bytes, zlibAt, bytes.length - zlibAt))) {
            rest.transferTo(whole);
        }
        whole.write(new byte[checksumLength]);
        byte[] inflated = whole.toByteArray();
        littleEndian(inflated).put(TYPE_AT, (byte) type).putInt(LENGTH_AT, inflated.length);
        return new RawEvent(inflated, checksumLength);
    }

    /** The events of a transaction that MySQL has compressed. Debezium would hold them all in memory. */
    void forEachInPayload(Handler handler) throws Exception {
        int at = HEADER;
        boolean isZstd = false;
        for (long field; (field = packed(at++)) != 0; at += packedLength(at) + (int) packed(at)) {
            isZstd |= field == 2 && packed(at + packedLength(at)) == 0;
        }
        InputStream payload = new ByteArrayInputStream(bytes, at, bytes.length - checksumLength - at);
        try (InputStream events = isZstd ? new BufferedInputStream(new ZstdInputStream(payload)) : payload) {
            for (byte[] event; (event = read(events, checksumLength)) != null; ) {
                handler.accept(new RawEvent(event, checksumLength));
            }
        }
    }
}
