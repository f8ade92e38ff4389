package soak;

import java.io.IOException;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.iceberg.AppendFiles;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DeleteFile;
import org.apache.iceberg.PartitionKey;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.encryption.EncryptedOutputFile;

/**
 * Commits as Flink's sink does: a file for each partition, the table's own retry settings, and no
 * check for conflicts. Rows arrive as lines of `id,version,seconds,payload`.
 */
public class Writer {
  private final Table table;
  private final Schema keySchema;
  private final GenericFileWriterFactory files;

  public Writer(Table table) {
    this.table = table;
    this.keySchema = table.schema().select("id");
    int[] keyIds = {keySchema.findField("id").fieldId()};
    this.files =
        new GenericFileWriterFactory.Builder(table)
            .equalityFieldIds(keyIds)
            .equalityDeleteRowSchema(keySchema)
            .build();
  }

  public void append(String rows) throws IOException {
    AppendFiles append = table.newAppend();
    for (DataFile file : writeData(parse(rows))) {
      append.appendFile(file);
    }
    append.commit();
  }

  /** Deletes the keys of both sets of rows by equality, and adds the first set. */
  public void upsert(String rows, String deletedRows) throws IOException {
    List<Record> added = parse(rows);
    List<Record> keys = new ArrayList<>(added);
    keys.addAll(parse(deletedRows));
    RowDelta delta = table.newRowDelta();
    writeData(added).forEach(delta::addRows);
    writeDeletes(keys).forEach(delta::addDeletes);
    delta.commit();
  }

  private List<DataFile> writeData(List<Record> rows) throws IOException {
    List<DataFile> written = new ArrayList<>();
    for (var group : byPartition(rows)) {
      var writer = files.newDataWriter(newFile(group.getKey()), table.spec(), group.getKey());
      try (writer) {
        group.getValue().forEach(writer::write);
      }
      written.add(writer.toDataFile());
    }
    return written;
  }

  private List<DeleteFile> writeDeletes(List<Record> rows) throws IOException {
    List<DeleteFile> written = new ArrayList<>();
    Record key = GenericRecord.create(keySchema);
    for (var group : byPartition(rows)) {
      var writer =
          files.newEqualityDeleteWriter(newFile(group.getKey()), table.spec(), group.getKey());
      try (writer) {
        for (Record row : group.getValue()) {
          key.set(0, row.getField("id"));
          writer.write(key);
        }
      }
      written.add(writer.toDeleteFile());
    }
    return written;
  }

  private Collection<Map.Entry<PartitionKey, List<Record>>> byPartition(List<Record> rows) {
    Map<PartitionKey, List<Record>> groups = new HashMap<>();
    PartitionKey partition = new PartitionKey(table.spec(), table.schema());
    InternalRecordWrapper wrapper = new InternalRecordWrapper(table.schema().asStruct());
    for (Record row : rows) {
      partition.partition(wrapper.wrap(row));
      groups.computeIfAbsent(partition.copy(), any -> new ArrayList<>()).add(row);
    }
    return groups.entrySet();
  }

  private EncryptedOutputFile newFile(PartitionKey partition) {
    String name = UUID.randomUUID() + ".parquet";
    String path =
        table.spec().isUnpartitioned()
            ? table.locationProvider().newDataLocation(name)
            : table.locationProvider().newDataLocation(table.spec(), partition, name);
    return EncryptedFiles.plainAsEncryptedOutput(table.io().newOutputFile(path));
  }

  private List<Record> parse(String lines) {
    Record empty = GenericRecord.create(table.schema());
    List<Record> rows = new ArrayList<>();
    for (String line : lines.lines().toList()) {
      String[] values = line.split(",");
      Record row = empty.copy();
      row.set(0, Long.parseLong(values[0]));
      row.set(1, Integer.parseInt(values[1]));
      row.set(2, Instant.ofEpochSecond(Long.parseLong(values[2])).atOffset(ZoneOffset.UTC));
      row.set(3, values[3]);
      rows.add(row);
    }
    return rows;
  }
}
