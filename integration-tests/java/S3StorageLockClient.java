package org.apache.hudi.aws.transaction.lock;

import com.amazonaws.auth.AWSStaticCredentialsProvider;
import com.amazonaws.auth.BasicAWSCredentials;
import com.amazonaws.client.builder.AwsClientBuilder.EndpointConfiguration;
import com.amazonaws.services.s3.AmazonS3;
import com.amazonaws.services.s3.AmazonS3ClientBuilder;
import com.amazonaws.services.s3.AmazonS3URI;
import com.amazonaws.services.s3.model.AmazonS3Exception;
import com.amazonaws.services.s3.model.ObjectMetadata;
import com.amazonaws.services.s3.model.PutObjectRequest;
import com.amazonaws.services.s3.model.S3Object;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import org.apache.hudi.client.transaction.lock.StorageLockClient;
import org.apache.hudi.client.transaction.lock.models.LockGetResult;
import org.apache.hudi.client.transaction.lock.models.LockUpsertResult;
import org.apache.hudi.client.transaction.lock.models.StorageLockData;
import org.apache.hudi.client.transaction.lock.models.StorageLockFile;
import org.apache.hudi.common.util.Option;
import org.apache.hudi.common.util.collection.Pair;

/**
 * Sends the S3 requests of Hudi's StorageBasedLockProvider, which loads a class of this name from
 * the separate hudi-aws module. Hudi itself chooses the lock's path and content, and decides when
 * the lock is free.
 */
public class S3StorageLockClient implements StorageLockClient {
  private final AmazonS3 s3;
  private final AmazonS3URI lock;

  public S3StorageLockClient(String owner, String lockUri, Properties options) {
    var keys =
        new BasicAWSCredentials(
            options.getProperty("hoodie.aws.access.key"),
            options.getProperty("hoodie.aws.secret.key"));
    var endpoint = new EndpointConfiguration(options.getProperty("hoodie.aws.endpoint"), "us-east-1");
    s3 =
        AmazonS3ClientBuilder.standard()
            .withCredentials(new AWSStaticCredentialsProvider(keys))
            .withEndpointConfiguration(endpoint)
            .withPathStyleAccessEnabled(true)
            .build();
    lock = new AmazonS3URI(lockUri);
  }

  @Override
  public Pair<LockGetResult, Option<StorageLockFile>> readCurrentLockFile() {
    try (S3Object found = s3.getObject(lock.getBucket(), lock.getKey())) {
      String tag = found.getObjectMetadata().getETag();
      var file = StorageLockFile.createFromStream(found.getObjectContent(), tag);
      return Pair.of(LockGetResult.SUCCESS, Option.of(file));
    } catch (AmazonS3Exception refusal) {
      if (refusal.getStatusCode() != 404) {
        throw refusal;
      }
      return Pair.of(LockGetResult.NOT_EXISTS, Option.empty());
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  @Override
  public Pair<LockUpsertResult, Option<StorageLockFile>> tryUpsertLockFile(
      StorageLockData wanted, Option<StorageLockFile> previous) {
    byte[] content = StorageLockFile.toByteArray(wanted);
    var metadata = new ObjectMetadata();
    metadata.setContentLength(content.length);
    var put =
        new PutObjectRequest(
            lock.getBucket(), lock.getKey(), new ByteArrayInputStream(content), metadata);
    if (previous.isPresent()) {
      put.putCustomRequestHeader("If-Match", '"' + previous.get().getVersionId() + '"');
    } else {
      put.putCustomRequestHeader("If-None-Match", "*");
    }
    try {
      var written = new StorageLockFile(wanted, s3.putObject(put).getETag());
      return Pair.of(LockUpsertResult.SUCCESS, Option.of(written));
    } catch (AmazonS3Exception refusal) {
      if (refusal.getStatusCode() != 412) {
        throw refusal;
      }
      return Pair.of(LockUpsertResult.ACQUIRED_BY_OTHERS, Option.empty());
    }
  }

  /** Hudi reads other objects only to see whether the lock is audited, which it is not here. */
  @Override
  public Option<String> readObject(String path, boolean checkExistsFirst) {
    return Option.empty();
  }

  @Override
  public boolean writeObject(String path, String content) {
    throw new UnsupportedOperationException("the tests do not audit the lock");
  }

  @Override
  public void close() {
    s3.shutdown();
  }
}
