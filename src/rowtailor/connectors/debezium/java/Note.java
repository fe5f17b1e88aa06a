package rowtailor;

import java.util.Map;
import org.apache.kafka.connect.source.SourceRecord;

/** Travels to ChunkWriter through the engine's queue, in order with the events around it. */
final class Note extends SourceRecord {
    /** A place between two transactions, for Python. The point is that place as a number that grows. */
    record Mark(long point, Object content) {}

    /** The rows that follow share their position with earlier ones, and are numbered from here. */
    record FirstRow(int number) {}

    /** A Mark, a FirstRow, or a Runnable that is run once all before it has left the queue. */
    final Object content;

    Note(Object content) {
        super(Map.of(), Map.of(), "__rowtailor.notes", null, null);
        this.content = content;
    }
}
