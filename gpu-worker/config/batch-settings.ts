import * as z from 'zod';
import { encodingNamed } from '../platform/decode-text.ts';
import { section } from './processing-config.ts';

/** The `batch` section of `model.yaml`: what to do where a file alone does not say. */
export const batchSettingsSchema = section({
  format: z
    .enum(['jsonl', 'csv', 'text'])
    .describe('How to read text files. By default their content and name decide.'),
  encoding: z
    .string()
    .refine(encodingNamed, 'must name a text encoding, such as "windows-1252" or "shift_jis"')
    .describe('The encoding of text files that have no byte-order mark. UTF-8 by default.'),
  header: z.boolean().describe("Whether a table's first row names its columns."),
  delimiter: z.enum([',', ';', '\t', '|', ' ']).describe("What separates a table's cells."),
  escape: z
    .enum(['quote', 'backslash'])
    .describe('What stands before a quote inside a quoted cell. Spark writes a backslash.'),
  decimal: z.enum(['.', ',']).describe('The decimal mark of the numbers in a table.'),
  columns: z
    .record(z.string(), z.union([z.string(), z.array(z.string()).min(1)]))
    .describe('For each input, the column or columns of a table that feed it.'),
  escape_formulas: z
    .boolean()
    .describe('Whether CSV results escape text that a spreadsheet would run. True by default.'),
});

export type BatchSettings = z.infer<typeof batchSettingsSchema>;
