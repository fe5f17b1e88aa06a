package rowtailor;

import io.debezium.bean.StandardBeanNames;
import io.debezium.bean.spi.BeanRegistry;
import io.debezium.jdbc.JdbcConnection;
import java.nio.ByteBuffer;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Map;
import java.util.function.Function;

/**
 * Decodes the log's text as MySQL itself does in a snapshot. Java's tables differ from the server's
 * in most of the older character sets, so the server is asked for each character once.
 */
final class Charsets {
    private static final Map<String, Charset> UNICODE = Map.of(
            "utf8", StandardCharsets.UTF_8, "utf8mb3", StandardCharsets.UTF_8, "utf8mb4", StandardCharsets.UTF_8,
            "binary", StandardCharsets.UTF_8, "ucs2", StandardCharsets.UTF_16BE, "utf16", StandardCharsets.UTF_16BE,
            "utf16le", StandardCharsets.UTF_16LE);

    private final BeanRegistry beans;
    private final Map<String, Function<byte[], String>> decoders = new HashMap<>();
    private final Map<Integer, String> byCollation = new HashMap<>();

    Charsets(BeanRegistry beans) {
        this.beans = beans;
    }

    Function<byte[], String> decoderFor(String charset) {
        return decoders.computeIfAbsent(charset == null ? "utf8" : charset.toLowerCase(Locale.ROOT), this::makeDecoder);
    }

    String decodeStatement(byte[] text, int collation) {
        String plain = new String(text, StandardCharsets.ISO_8859_1);
        if (plain.chars().allMatch(each -> each < 0x80)) {
            return plain;
        }
        String sql = "SELECT COALESCE(MAX(CHARACTER_SET_NAME), 'utf8') FROM information_schema.COLLATIONS WHERE ID = " + collation;
        return decoderFor(byCollation.computeIfAbsent(collation, id -> ask(sql))).apply(text);
    }

    private Function<byte[], String> makeDecoder(String name) {
        Charset unicode = UNICODE.get(name);
        if (unicode != null) {
            return bytes -> new String(bytes, unicode);
        }
        if (name.equals("utf32")) { // Java's decoder would drop a leading U+FEFF.
            return bytes -> {
                int[] points = new int[bytes.length / 4];
                ByteBuffer.wrap(bytes).asIntBuffer().get(points);
                return new String(points, 0, points.length);
            };
        }
        String[] single = new String[256];
        Map<Integer, String> longer = new HashMap<>();
        return bytes -> {
            StringBuilder text = new StringBuilder(bytes.length);
            for (int at = 0, length; at < bytes.length; at += length) {
                length = bytes[at] >= 0 ? 1 : Math.min(lengthAt(name, bytes, at), bytes.length - at);
                int code = 0;
                for (int index = at; index < at + length; index++) {
                    code = code << 8 | bytes[index] & 0xFF;
                }
                String known = length == 1 ? single[code] : longer.get(code);
                if (known == null) {
                    String hex = HexFormat.of().formatHex(bytes, at, at + length);
                    known = ask("SELECT COALESCE(CONVERT(CONVERT(x'%s' USING `%s`) USING utf8mb4), '?')".formatted(hex, name));
                    if (length == 1) {
                        single[code] = known;
                    } else {
                        longer.put(code, known);
                    }
                }
                text.append(known);
            }
            return text.toString();
        };
    }

    /** Of a character whose first byte is not ASCII. */
    private static int lengthAt(String charset, byte[] bytes, int at) {
        int first = bytes[at] & 0xFF;
        return switch (charset) {
            case "big5", "euckr", "gb2312", "gbk" -> 2;
            case "sjis", "cp932" -> first >= 0xA1 && first <= 0xDF ? 1 : 2;
            case "ujis", "eucjpms" -> first == 0x8F ? 3 : 2;
            case "gb18030" -> at + 1 < bytes.length && bytes[at + 1] >= '0' && bytes[at + 1] <= '9' ? 4 : 2;
            default -> 1;
        };
    }

    String ask(String sql) {
        JdbcConnection connection = beans.lookupByName(StandardBeanNames.JDBC_CONNECTION, JdbcConnection.class);
        try (Statement statement = connection.connection().createStatement(); ResultSet result = statement.executeQuery(sql)) {
            result.next();
            String answer = result.getString(1);
            connection.rollback();
            return answer;
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }
}
