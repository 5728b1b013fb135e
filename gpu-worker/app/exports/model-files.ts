/** What `importModelFiles` in `gpu-worker/index.ts` gives the command line. */

export { refusePointer } from '../../backends/model-files.ts';
export { loadsModelPy } from '../../backends/python/hugging-face/remote-code.ts';
export { readModelYaml } from '../../config/read-model-yaml.ts';
export { YAML_FILES } from '../../repository/layout.ts';
export { listWhole } from '../../repository/stores/local-store.ts';
export { readText } from '../../repository/stores/open-store.ts';
