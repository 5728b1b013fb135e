import type { Command } from 'commander';

export function define(command: Command): void {
  command.argument('[location]', 'a folder or s3:// URL: a repository of models, or one model');
}
