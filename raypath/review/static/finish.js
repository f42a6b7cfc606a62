export async function finish() {}
