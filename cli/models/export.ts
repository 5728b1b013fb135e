export async function exportFolder(folder: string): Promise<string> {
  return folder;
}
