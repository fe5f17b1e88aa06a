package rowtailor;

import com.fasterxml.jackson.databind.json.JsonMapper;
import io.debezium.jdbc.JdbcConnection;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;

/** A connection that reads chunks. Python's driver is too slow for that, and would hold the GIL. */
public final class MySqlSession {
    /**
     * Rows, with each cell as its length and the server's bytes for it. The keys are the last columns of
     * the query, for each row or only for the last one.
     */
    public record Page(byte[] cells, int rows, List<String[]> keys) {
        public String keysAsJson() throws IOException {
            return new JsonMapper().writeValueAsString(keys);
        }
    }

    private final Connection connection;
    private ResultSet cursor;
    private boolean hasNext;

    MySqlSession(JdbcConnection connection) throws SQLException {
        this.connection = connection.connection();
        this.connection.setAutoCommit(true);
    }

    private Statement statement() throws SQLException {
        Statement statement = connection.createStatement();
        statement.setEscapeProcessing(false);
        return statement;
    }

    public String[][] query(String sql) throws SQLException {
        List<String[]> rows = new ArrayList<>();
        try (Statement statement = statement()) {
            for (ResultSet result = statement.execute(sql) ? statement.getResultSet() : null; result != null && result.next(); ) {
                rows.add(textsOf(result, 0));
            }
        }
        return rows.toArray(String[][]::new);
    }

    private static String[] textsOf(ResultSet result, int skipped) throws SQLException {
        String[] texts = new String[result.getMetaData().getColumnCount() - skipped];
        for (int index = 0; index < texts.length; index++) {
            byte[] bytes = result.getBytes(skipped + index + 1);
            texts[index] = bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
        }
        return texts;
    }

    /** Starts a query whose rows are read as they come. */
    public void open(String sql) throws SQLException {
        Statement statement = statement();
        statement.setFetchSize(Integer.MIN_VALUE);
        cursor = statement.executeQuery(sql);
        advance();
    }

    private void advance() throws SQLException {
        if (!(hasNext = cursor.next())) {
            cursor.getStatement().close();
        }
    }

    public boolean hasNext() {
        return hasNext;
    }

    public Page next(int columns, int mostRows, int mostBytes, boolean wantsEachKey) throws SQLException, IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream(1 << 16);
        DataOutputStream cells = new DataOutputStream(bytes);
        List<String[]> keys = new ArrayList<>();
        int rows = 0;
        for (boolean isFull = false; hasNext && !isFull; advance()) {
            for (int column = 1; column <= columns; column++) {
                byte[] cell = cursor.getBytes(column);
                cells.writeInt(cell == null ? -1 : cell.length);
                if (cell != null) {
                    cells.write(cell);
                }
            }
            isFull = ++rows == mostRows || bytes.size() >= mostBytes;
            if (!wantsEachKey) {
                keys.clear();
            }
            keys.add(textsOf(cursor, columns));
        }
        return new Page(bytes.toByteArray(), rows, keys);
    }

    /** It does not read the rest of a result, and may be called from any thread. */
    public void close() throws SQLException {
        connection.abort(Runnable::run);
    }
}
