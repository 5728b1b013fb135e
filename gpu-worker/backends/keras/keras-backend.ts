/** Keras files run in TF.js, which needs no Python. Those that it cannot compute as Keras does run in Keras itself. */
import { kindOf, messageOf } from '../../../contracts/errors.ts';
import { type FileBackend, fileBackend } from '../file-backend.ts';
import { loadInTfjs } from '../tfjs/tfjs-backend.ts';

export const kerasBackend: FileBackend = fileBackend({
  name: 'keras',
  usualName: 'model.h5',
  pattern: /\.(h5|hdf5|keras)$/i,
  triton: { platform: 'keras_h5' },
  pythonNeeds: async (path) => (await import('./keras-in-python.ts')).needsUnlessTranslatable(path),
  async load(path, options) {
    try {
      return await loadInTfjs('keras', path, options);
    } catch (error) {
      if (kindOf(error) !== 'unsupported') throw error;
      options.log.info(`${messageOf(error)} The model runs in Python instead.`);
      return (await import('./keras-in-python.ts')).loadKerasInPython(path, options);
    }
  },
});
