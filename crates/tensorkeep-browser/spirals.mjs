// The page's side of src/lib.rs.

/** Fetches the WebAssembly module and a checkpoint, and returns the model's `logit(x, y, class)`. */
export async function loadModel(moduleUrl, checkpointUrl) {
  const { instance } = await WebAssembly.instantiateStreaming(fetch(moduleUrl));
  const { memory, bytes, load, logit } = instance.exports;
  const shared = (length) => {
    const start = bytes(length); // first, since it may grow the memory
    return new Uint8Array(memory.buffer, start, length);
  };

  const response = await fetch(checkpointUrl);
  if (!response.ok) throw new Error(`${checkpointUrl}: ${response.status}`);
  const file = new Uint8Array(await response.arrayBuffer());
  shared(file.length).set(file);
  const errorLength = load();
  if (errorLength > 0) throw new Error(new TextDecoder().decode(shared(errorLength)));
  return logit;
}
